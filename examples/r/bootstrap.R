# Bootstraps a regression in forked workers, and draws the result.

slope <- function(seed) {
  set.seed(seed)
  rows <- sample(nrow(cars), replace = TRUE)
  coef(lm(dist ~ speed, cars[rows, ]))[["speed"]]
}

slopes <- unlist(parallel::mclapply(1:200, slope, mc.cores = 4))
stopifnot(identical(slopes[1:3], sapply(1:3, slope)))
interval <- round(quantile(slopes, c(0.025, 0.975)), 2)
cat("95% interval of the slope:", interval, "\n")

chart <- tempfile(fileext = ".pdf")
pdf(chart)
hist(slopes)
invisible(dev.off())
magic <- system2("head", c("-c", "4", chart), stdout = TRUE)
cat("The chart starts with", magic, "\n")
