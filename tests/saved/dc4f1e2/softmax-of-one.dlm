input x: [N, 3]
input y: [N]
output p = x |> dense(1) |> softmax
loss = mse(p, y)
data { train = "arrays.npz" }
train { epochs = 8, batch = 4 }
