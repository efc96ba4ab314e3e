# Poisson regression: how often yarn breaks on a loom, by the kind of wool and its tension.
input x: [N, F] from ["wool", "tension"]
input breaks: [N]

param w: [F] = 0
param b = 0

# exp keeps the rate above 0, and makes each weight the logarithm of a ratio of rates.
output rate = exp(x @ w + b)
output wool_ratio = exp(w[1] - w[0])  # wool B against wool A

loss = poisson(rate, breaks)

# These counts vary more than Poisson's law allows, so the classical errors are too small.
# Compare `--set train.errors=classical`.
data { train = "data/warpbreaks.csv" }
train { errors = "robust" }
