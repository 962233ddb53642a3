"""Learn boxes for users who each like one of four kinds of item, then ask a set query."""

import torch

import boxkernels as bk

torch.manual_seed(0)
users, items = bk.nn.BoxEmbedding(40, dim=16), bk.nn.BoxEmbedding(60, dim=16)
optimiser = torch.optim.Adam([users.weight, items.weight])

for _ in range(300):
    user_ids = torch.randint(40, (256,))
    liked = torch.randint(15, (256,)) * 4 + user_ids % 4
    sampled = torch.randint(60, (256, 5))

    user = users(user_ids)
    inside = bk.log_score(user, items(liked))
    outside = bk.log_score(~bk.Box(user[:, None]), items(sampled))
    loss = -(inside.mean() + outside.mean())

    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

first, second, third = map(bk.Box, users.boxes()[:3])
best = bk.topk((first | second) - third, items.boxes(), k=10).indices
print(f"Loss {loss.item():.3f}. Kinds of the best items for (0 or 1) and not 2: {best % 4}")
assert (best % 4 < 2).all()
