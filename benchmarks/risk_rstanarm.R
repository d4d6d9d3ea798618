# The same posterior as herdstat's weak priors: decov() on one intercept is exponential(1) on its SD.
suppressMessages(library(rstanarm))
arguments <- commandArgs(TRUE)
cows <- read.csv(arguments[1])
x <- model.matrix(~ acetone + bhba + fat_protein + factor(parity) + season, cows)[, -1]
spreads <- sqrt(colMeans(scale(x, scale = FALSE)^2))
spreads[apply(x, 2, function(column) all(column %in% 0:1))] <- 0.5
seconds <- system.time(fit <- stan_glmer(
  ketosis ~ acetone + bhba + fat_protein + factor(parity) + season + (1 | herd), cows, binomial,
  prior = normal(0, 2.5 / spreads), prior_intercept = normal(0, 2.5), prior_covariance = decov(),
  chains = 4, iter = 2000, cores = 1, seed = 1, refresh = 0
))[["user.self"]]
draws <- as.matrix(fit)
write.csv(cbind(draws[, seq_len(ncol(x) + 1)], sd = sqrt(draws[, ncol(draws)])), arguments[2], row.names = FALSE)
cat(seconds)
