input image: [N, 4, 4, 1]
input label: [N] of C
output probs = image / 255 |> conv2d(2, 3) |> tanh |> flatten |> dense(C) |> softmax
loss = cross_entropy(probs, label)
data { train = "images" }
train { optimizer = adamw(lr=0.02), epochs = 8, batch = 2 }
