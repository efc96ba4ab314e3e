input x: [N, F] from ["leaves", "height", "colour"]
input weight: [N]
output p = x |> zscore |> dense(1)
loss = mse(weight, p)
metric r2 = r2(weight, p)
data { train = "plants.csv", validation = 0.25 }
train { optimizer = adam(lr=0.1), epochs = 8, batch = 8 }
