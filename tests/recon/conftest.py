import pytest

from tests.recon.linear import Linear
lazy from fedgrove.recon.pytorch import TorchModel


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the torch extra is not installed")


@pytest.fixture(params=["numpy", "torch"])
def linear_fn(request):
    """The same linear model, from each framework."""
    if request.param == "numpy":
        return Linear
    torch = request.getfixturevalue("torch")

    class Line(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.zeros(()))
            self.b = torch.nn.Parameter(torch.zeros(()))

        def forward(self, x):
            return self.w * x + self.b

    return lambda: TorchModel(Line(), local_names=["b"])
