# A dose-response curve: the colour of an ELISA well rises with the dose of a protein, and then levels off.
input dose: [N]
input density: [N]

param bottom = 0
param top = 2 in [0, inf]
param ec50 = 1 in [0.001, 100]  # the dose that gives half of the rise
param hill = 1 in [0.1, 10]  # how steep the rise is

output fit = bottom + (top - bottom) / (1 + (ec50 / dose) ** hill)
output band = interval(fit, 0.95)  # where the true curve lies
output new = interval(fit, 0.95, observation=true)  # where another well would fall

# An output of the parameters alone is printed with its own standard error.
output ec10 = ec50 / 9 ** (1 / hill)

loss = sse(fit, density)

data { train = "data/dnase.csv" }
