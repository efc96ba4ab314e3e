input x: [N, 3]
input shares: [N, 2]
output p = x |> dense(2) |> softmax
loss = cross_entropy(p, shares)
metric accuracy = accuracy(p, shares)
data { train = "arrays.npz" }
train { optimizer = adam(lr=0.05), epochs = 8, batch = 4 }
