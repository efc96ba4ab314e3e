input x: [N, 4]
input y: [N] of C
output p = x |> zscore |> dense(C) |> softmax
output guess = argmax(p)
loss = cross_entropy(p, y)
train { optimizer = adam(lr=0.1), epochs = 3 }
data { train = "images" }
