# Times R's packages on the cases in a JSON file: Rscript models_peers.R CASES.json
suppressWarnings(suppressMessages({
  library(glmmTMB); library(lme4); library(pscl); library(MASS); library(jsonlite)
}))

tmb_families <- list(
  gaussian = gaussian, binomial = binomial, poisson = poisson, negbin = nbinom2, negbin1 = nbinom1, zip = poisson,
  zinb = nbinom2, `hurdle-poisson` = truncated_poisson, `hurdle-negbin` = truncated_nbinom2
)

fitters <- function(case, data) {
  text <- gsub("\\bC\\(", "factor(", case$formula)
  if (!is.null(case$trials)) text <- sub("^(\\S+)", sprintf("cbind(\\1, %s - \\1)", case$trials), text)
  formula <- as.formula(text)
  family <- case$family
  zero <- as.formula(if (is.null(case$zero)) "~0" else case$zero)
  reml <- isTRUE(case$reml)
  points <- case$quadrature
  found <- list()
  if (points == 1) {
    found$glmmTMB <- function() glmmTMB(formula, data, tmb_families[[family]], ziformula = zero, REML = reml, se = case$errors)
  }
  if (grepl("|", text, fixed = TRUE)) {
    if (family == "gaussian") found$lme4 <- function() lmer(formula, data, REML = reml)
    # With quadrature, glmer reports the likelihood less that of the saturated model.
    if (family %in% c("binomial", "poisson")) found$lme4 <- function() glmer(formula, data, family, nAGQ = points)
  } else if (family %in% c("binomial", "poisson")) {
    found$glm <- function() glm(formula, family, data)
  } else if (family == "negbin") {
    found$MASS <- function() glm.nb(formula, data)
  } else if (!is.null(case$zero)) {
    both <- as.formula(paste(text, "|", sub("~", "", case$zero)))
    counts <- if (family %in% c("zip", "hurdle-poisson")) "poisson" else "negbin"
    fitter <- if (startsWith(family, "hurdle")) hurdle else zeroinfl
    found$pscl <- function() fitter(both, data, dist = counts)
  }
  found[setdiff(names(found), unlist(case$without))]
}

saturated <- function(fit) {
  if (!inherits(fit, "glmerMod") || fit@devcomp$dims[["nAGQ"]] == 1) return(0)
  y <- getME(fit, "y")
  size <- weights(fit)
  if (family(fit)$family == "poisson") sum(dpois(y, y, log = TRUE)) else sum(dbinom(round(y * size), size, y, log = TRUE))
}

time_fit <- function(fitter, errors) {
  times <- c()
  while (length(times) < 20 && (sum(times) < 1 || (length(times) < 3 && times[1] < 4))) {
    began <- Sys.time()
    fit <- suppressWarnings(suppressMessages(fitter()))
    if (errors) suppressWarnings(vcov(fit))
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
  }
  list(loglik = -AIC(fit, k = 0) / 2 + saturated(fit), seconds = min(times))
}

results <- lapply(fromJSON(commandArgs(TRUE)[1], simplifyVector = FALSE), function(case) {
  data <- read.csv(case$file, stringsAsFactors = TRUE)
  for (group in case$groups) data[[group]] <- factor(data[[group]])
  lapply(fitters(case, data), time_fit, case$errors)
})
cat(toJSON(results, auto_unbox = TRUE, digits = NA, na = "null"))
