block layer(x, units) { return x |> dense(units) |> batchnorm |> tanh |> dropout(0.1) }
