"""The product's networks and objectives in plain PyTorch, GPyTorch and pytorch-metric-learning."""

import math

import gpytorch
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH, EPOCHS = 64, 5
OBJECTIVES = {"svgp": gpytorch.mlls.VariationalELBO, "ppgp": gpytorch.mlls.PredictiveLogLikelihood}


def block(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]


def small_cnn() -> nn.Module:
    layers = [*block(1, 16, 2), *block(16, 32), nn.MaxPool2d(2), *block(32, 64), nn.MaxPool2d(2), *block(64, 128)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offset = nn.Parameter(0.1 * torch.randn(128, 8, 8))
        self.layers = nn.Sequential()
        for before, after in ((128, 64), (64, 32)):
            self.layers.extend([nn.ConvTranspose2d(before, after, 4, 2, 1, bias=False), nn.BatchNorm2d(after)])
            self.layers.append(nn.ReLU())
        self.layers.append(nn.ConvTranspose2d(32, 1, 4, 2, 1))

    def forward(self, pooled: torch.Tensor) -> torch.Tensor:
        return self.layers(pooled[:, :, None, None] + self.offset)


class Gp(gpytorch.models.ApproximateGP):
    def __init__(self, points: torch.Tensor) -> None:
        posterior = gpytorch.variational.CholeskyVariationalDistribution(len(points))
        super().__init__(gpytorch.variational.VariationalStrategy(self, points, posterior))
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
        self.kernel.base_kernel.lengthscale = torch.pdist(points).median()

    def forward(self, latent: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(latent), self.kernel(latent))


def pretrain(method: str, train: Dataset, ages: np.ndarray) -> dict[str, torch.Tensor]:
    """The encoder's weights. A data set's rows are an image and its standardised age."""
    torch.manual_seed(0)
    encoder = small_cnn()
    if method == "cae":
        model = nn.Sequential(encoder, Decoder())
        optimizer = torch.optim.Adam(model.parameters(), 3e-4)
        for _ in range(EPOCHS):
            for images, _ in DataLoader(train, BATCH, shuffle=True):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(images), images).backward()
                optimizer.step()
    elif method == "dml":
        from pytorch_metric_learning import losses, miners

        edges = torch.tensor(np.histogram_bin_edges(ages, 10)[1:-1], dtype=torch.float32)
        miner, loss = miners.TripletMarginMiner(0.2, "semihard"), losses.TripletMarginLoss(0.2)
        optimizer = torch.optim.Adam(encoder.parameters(), 1e-4)
        for _ in range(EPOCHS):
            for images, y in DataLoader(train, BATCH, shuffle=True):
                embeddings, labels = encoder(images), torch.bucketize(y, edges)
                optimizer.zero_grad()
                loss(embeddings, labels, miner(embeddings, labels)).backward()
                optimizer.step()
    return encoder.state_dict()


def crps(y: torch.Tensor, mean: torch.Tensor, std: torch.Tensor) -> float:
    z, normal = (y - mean) / std, torch.distributions.Normal(0, 1)
    return (std * (z * (2 * normal.cdf(z) - 1) + 2 * normal.log_prob(z).exp() - 1 / math.sqrt(math.pi))).mean().item()


def fit(config: dict, weights: dict[str, torch.Tensor], train: Dataset, validation: Dataset):
    """Yields each epoch's validation CRPS, in standard deviations of the age."""
    torch.manual_seed(1)
    body, loader = nn.Sequential(small_cnn(), nn.Linear(128, 50)), DataLoader(train, BATCH, shuffle=True)
    body[0].load_state_dict(weights)
    linear = config["output"] == "linear"
    if linear:
        head = nn.Linear(50, 1)
    else:
        with torch.no_grad():
            gp = Gp(body(next(iter(DataLoader(train, config["inducing_points"], shuffle=True)))[0]))
        likelihood = gpytorch.likelihoods.GaussianLikelihood()
        head = OBJECTIVES[config["output"]](likelihood, gp, len(train), beta=config["beta"])
    groups = [{"params": body.parameters(), "weight_decay": config["weight_decay"]}, {"params": head.parameters()}]
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [config["lr"], config["head_lr"]], EPOCHS * len(loader), cycle_momentum=False
    )
    for _ in range(EPOCHS):
        body.train(), head.train()
        for images, y in loader:
            latent = body(images)
            loss = 0.5 * nn.functional.mse_loss(head(latent)[:, 0], y) if linear else -head(gp(latent), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        body.eval(), head.eval()
        with torch.no_grad():
            batches = [(body(images), y) for images, y in DataLoader(validation, BATCH)]
            latent, y = map(torch.cat, zip(*batches, strict=True))
            if linear:
                mean = head(latent)[:, 0]
                score = crps(y, mean, (mean - y).square().mean().sqrt())
            else:
                predicted = likelihood(gp(latent))
                score = crps(y, predicted.mean, predicted.stddev)
        yield score
