"""A student following the course: does Adam really beat gradient descent?"""

from sklearn.datasets import make_moons

import downslope as ds

X, y = make_moons(300, noise=0.2, random_state=3)


def accuracy(rule):
    net = ds.Network([2, 16, 1])
    ds.train(net, X, y, rule, epochs=1000, batch_size=64)
    return ((net.predict(X)[:, 0] > 0.5) == y).mean()


shared = {rule.name: accuracy(rule) for rule in (ds.SGD(0.0007), ds.Momentum(0.0007, average=True), ds.Adam(0.0007))}
decaying = accuracy(ds.SGD(ds.schedules.per_epoch(ds.schedules.inverse_time(0.5, every=200))))
print("At the course's rate:", ", ".join(f"{name} {score:.0%}" for name, score in shared.items()))
print(f"Gradient descent at a rate that suits it: {decaying:.0%}")

ds.race("ravine").save("ravine.png")
