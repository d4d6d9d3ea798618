# Times R's packages on the cases in a JSON file: Rscript models_peers.R CASES.json
suppressWarnings(suppressMessages({
  library(glmmTMB); library(lme4); library(pscl); library(MASS); library(jsonlite)
}))

tmb_families <- list(
  gaussian = gaussian, binomial = binomial, poisson = poisson, negbin = nbinom2, negbin1 = nbinom1, zip = poisson,
  zinb = nbinom2, `hurdle-poisson` = truncated_poisson, `hurdle-negbin` = truncated_nbinom2,
  betabinomial = betabinomial, compois = compois, gamma = Gamma("log"), tweedie = tweedie
)
in_r <- function(text) gsub("\\bC\\(", "factor(", text)

fitters <- function(case, data) {
  text <- in_r(case$formula)
  if (!is.null(case$trials)) text <- sub("^(\\S+)", sprintf("cbind(\\1, %s - \\1)", case$trials), text)
  series <- regmatches(text, regexec(" \\+ ar1\\((\\w+)\\|(\\w+)\\)", text))[[1]]
  formula <- as.formula(sub("ar1\\((\\w+)\\|", "ou(numFactor(\\1) + 0|", text))
  family <- case$family
  zero <- as.formula(in_r(if (is.null(case$zero)) "~0" else case$zero))
  spread <- as.formula(in_r(if (is.null(case$dispersion)) "~1" else case$dispersion))
  reml <- if (is.null(case$reml)) family == "gaussian" else case$reml
  found <- list()
  if (family == "ordinal") {
    data[[all.vars(formula)[1]]] <- ordered(data[[all.vars(formula)[1]]])
    return(list(clmm = function() ordinal::clmm(formula, data = data)))
  }
  found$glmmTMB <- function() {
    glmmTMB(formula, data, tmb_families[[family]], ziformula = zero, dispformula = spread, REML = reml, se = case$errors)
  }
  if (length(series)) {
    if (family == "gaussian") found$nlme <- function() {
      within <- nlme::corExp(form = as.formula(sprintf("~ %s | %s", series[2], series[3])), nugget = TRUE)
      nlme::gls(as.formula(sub(series[1], "", text, fixed = TRUE)), data, within, method = if (reml) "REML" else "ML")
    }
  } else if (!is.null(case$dispersion)) {
    if (family == "gaussian") found$nlme <- function() {
      groups <- as.formula(paste("~ 1 |", case$groups[[1]]))
      nlme::lme(nobars(formula), data, groups, weights = nlme::varExp(form = spread), method = if (reml) "REML" else "ML")
    }
  } else if (grepl("|", text, fixed = TRUE)) {
    if (family == "gaussian") found$lme4 <- function() lmer(formula, data, REML = reml)
    if (family %in% c("binomial", "poisson")) found$lme4 <- function() glmer(formula, data, family)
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

time_fit <- function(fitter, errors) {
  times <- c()
  while (length(times) < 20 && (sum(times) < 1 || (length(times) < 3 && times[1] < 4))) {
    began <- Sys.time()
    fit <- suppressWarnings(suppressMessages(fitter()))
    if (errors) try(suppressWarnings(vcov(fit)), silent = TRUE)
    times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
  }
  list(loglik = as.numeric(logLik(fit)), seconds = min(times))
}

results <- lapply(fromJSON(commandArgs(TRUE)[1], simplifyVector = FALSE), function(case) {
  data <- read.csv(case$file, stringsAsFactors = TRUE)
  for (group in case$groups) data[[group]] <- factor(data[[group]])
  lapply(fitters(case, data), time_fit, case$errors)
})
cat(toJSON(results, auto_unbox = TRUE, digits = NA, na = "null"))
