# Seconds for six count models, simulation, checks, means and profile intervals.
# Rscript scale_peers.R DATA.csv FORMULA
suppressWarnings(suppressMessages({library(glmmTMB); library(DHARMa); library(emmeans); library(marginaleffects); library(jsonlite)}))
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
formula <- as.formula(arguments[2])
seconds <- function(call, repeats = 1) min(replicate(repeats, system.time(suppressWarnings(call()))[["elapsed"]]))

fit <- glmmTMB(formula, data, nbinom2)
fixed <- formula(fit, fixed.only = TRUE)[-2]
six <- function() for (family in c("poisson", "nbinom2")) {
  glmmTMB(formula, data, family)
  glmmTMB(formula, data, family, ziformula = fixed)
  glmmTMB(formula, data, paste0("truncated_", family), ziformula = ~.)
}
check <- function() {
  residuals <- simulateResiduals(fit, n = 199)
  for (test in c(testDispersion, testZeroInflation)) test(residuals, plot = FALSE)
  testOutliers(residuals, type = "binomial", plot = FALSE)
}
adjusted <- function() {
  means <- emmeans(fit, "arm", type = "response", weights = "proportional")
  list(summary(means), summary(pairs(means), infer = TRUE))
}
averaged <- function() list(
  avg_predictions(fit, variables = "arm", re.form = NA), avg_comparisons(fit, variables = list(arm = "pairwise"), re.form = NA)
)
cat(toJSON(digits = NA, c(
  seconds(six), seconds(function() simulate(fit, 100), 3), seconds(check, 3), seconds(adjusted, 3), seconds(averaged, 3),
  if (nrow(data) < 2000) seconds(function() confint(fit, method = "uniroot"))  # ten times that takes many minutes
)))
