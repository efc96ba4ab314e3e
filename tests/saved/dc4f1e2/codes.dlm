input plot: [N] of 4
input leaves: [N]
input x: [N, F] from ["zone", "potted", "height"]
input grade: [N] of C
h = concat([embedding(plot, 4, 2), x, (leaves % 3)[:, none]], axis=-1)
output probs = h |> dense(C) |> softmax
output guess = argmax(probs)
loss = cross_entropy(probs, grade)
data { train = "plants.csv", categorical = ["zone"] }
train { optimizer = sgd(lr=cosine(0.05), momentum=0.5), epochs = 8, batch = 16 }
