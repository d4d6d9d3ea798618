# Rscript trajectories_mclust.R JOBS.json: fit each job with mclust, and print the results as JSON.
suppressMessages(library(mclust))

run <- function(job) {
  x <- as.matrix(read.csv(job$file, header = FALSE))
  if (is.null(job$start)) {
    fit <- Mclust(x, G = job$clusters, modelNames = job$model, verbose = FALSE)
    if (is.null(fit)) return(list(loglik = NA))
    return(list(loglik = fit$loglik, weights = fit$parameters$pro, covariances = aperm(fit$parameters$variance$sigma)))
  }
  z <- unmap(scan(job$start, quiet = TRUE))
  em <- get(paste0("me", job$model))
  fit_once <- function() em(x, z = z, control = emControl(tol = job$relative_tolerance))
  fit <- fit_once()
  seconds <- replicate(3, system.time(for (i in seq_len(job$repeats)) fit_once())[["elapsed"]]) / job$repeats
  list(loglik = fit$loglik, steps = attr(fit, "info")[["iterations"]], seconds = min(seconds))
}

jobs <- jsonlite::read_json(commandArgs(trailingOnly = TRUE)[1])
cat(jsonlite::toJSON(lapply(jobs, run), auto_unbox = TRUE, digits = NA, na = "null"))
