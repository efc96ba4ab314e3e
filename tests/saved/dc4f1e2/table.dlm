import "blocks.dlm"
const hidden = 8
input x: [N, F] from rest
input kind: [N] of C
output probs = x |> zscore |> layer(hidden) |> dense(C) |> softmax
output guess = argmax(probs)
loss = cross_entropy(probs, kind)
metric accuracy = accuracy(probs, kind)
data { train = "plants.csv", validation = 0.25, test = 0.1, ignore = ["plot", "zone", "grade", "weight"] }
train { optimizer = adam(lr=0.05), epochs = 60, patience = 4, batch = 8 }
