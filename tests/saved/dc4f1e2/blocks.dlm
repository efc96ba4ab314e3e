block layer(x, units) { return x |> dense(units, bias=false) |> batchnorm |> tanh |> dropout(0.1) }
