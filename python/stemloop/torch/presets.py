"""The built-in network of docs/model.md. Its parameters have the names and shapes of stemloop's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from stemloop.torch.inputs import (
    PADDING_TOKEN,
    TOKEN_COUNT,
    Energies,
    build_strength_table,
    compute_pair_strengths,
    compute_spans,
)

# The number of stacked pairs that a stem feature sums in each direction.
MAX_STEM_LENGTH = 6
STEM_FEATURE_COUNT = 5
THERMODYNAMIC_FEATURE_COUNT = 2
SPAN_BIN_COUNT = 8
# Multiplies the value of a per-base feature before `asinh`.
FEATURE_VALUE_SCALE = 4.0


@dataclass(frozen=True)
class ModelConfig:
    """The keys of an experiment's `model` section, which docs/model.md defines. The defaults are `compact`'s."""

    dim: int = 48
    layers: int = 1
    heads: int = 2
    ffn: int = 96
    channels: tuple[int, ...] = (32, 48, 64)
    top: int = 16
    blocks: int = 1
    priors: bool = True
    thermodynamics: bool = False
    energies: Energies = "turner2004"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.priors and not self.top:
            raise ValueError("`priors=True` requires a positive `top`, got 0")
        if self.thermodynamics and not self.priors:
            raise ValueError("`thermodynamics=True` requires `priors=True`")


PRESETS = {
    "compact": ModelConfig(),
    "hybrid": ModelConfig(thermodynamics=True),
    "paper": ModelConfig(
        dim=10,
        layers=6,
        ffn=1024,
        channels=(64, 128, 256, 512, 512, 512, 512),
        top=0,
        blocks=0,
        priors=False,
        dropout=0.2,
    ),
}
"""The configuration of each preset, by name."""


def build_network(config: ModelConfig | str, feature_count: int = 0) -> "Network":
    """Returns a randomly initialized network for `config`, which may be the name of a preset.

    With a positive `feature_count`, its `forward` also takes `features`, [B, L, feature_count].
    """
    if isinstance(config, str):
        if config not in PRESETS:
            raise ValueError(f"unknown preset {config!r}, expected one of {', '.join(PRESETS)}")
        config = PRESETS[config]
    if feature_count:
        return (ThermodynamicFeatureNetwork if config.thermodynamics else FeatureNetwork)(config, feature_count)
    return ThermodynamicNetwork(config) if config.thermodynamics else SequenceNetwork(config)


def get_energies(module: nn.Module) -> Energies:
    """Returns the energies of the `pair_probabilities` that `module`, a result of `load_module`, reads."""
    energies = (part.config.energies for part in module.modules() if isinstance(part, Network))
    return next(energies, "turner2004")


class Network(nn.Module):
    """The layers of the built-in network. The subclasses differ in the arguments of `forward`."""

    strength_table: Tensor

    def __init__(self, config: ModelConfig, feature_count: int = 0) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config, feature_count)
        self.unet = UNetLevel(config.top or 2 * config.dim, config.top or 1, config.channels, config.blocks)
        if config.top:
            self.row = nn.Linear(config.dim, config.top)
            self.column = nn.Linear(config.dim, config.top)
            if config.priors:
                self.left = nn.Linear(config.dim, config.top)
                self.right = nn.Linear(config.dim, config.top)
                prior_count = STEM_FEATURE_COUNT + THERMODYNAMIC_FEATURE_COUNT * config.thermodynamics
                self.priors = nn.Linear(prior_count + SPAN_BIN_COUNT, config.top)
            self.head = nn.Conv2d(config.top, config.top, 3, padding="same")
            self.out = nn.Linear(config.top, 1)
        self.register_buffer("strength_table", build_strength_table(), persistent=False)

    def compute_logits_and_mask(
        self, tokens: Tensor, pair_probabilities: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the symmetric logits and the mask of allowed pairs, both [B, L, L]."""
        strengths = compute_pair_strengths(tokens, self.strength_table)
        vectors = self.encoder(tokens, features)
        rows = vectors.unsqueeze(2)
        columns = vectors.unsqueeze(1)
        if self.config.top:
            cells = self.row(rows) + self.column(columns)
            if self.config.priors:
                cells = cells + self.left(rows) * self.right(columns)
                cells = cells + self.priors(compute_priors(strengths, compute_spans(tokens), pair_probabilities))
            cells = functional.relu(cells)
        else:
            cells = torch.cat(torch.broadcast_tensors(rows, columns), 3)  # type: ignore[no-untyped-call]
        is_base = tokens != PADDING_TOKEN
        mask = (is_base.unsqueeze(2) & is_base.unsqueeze(1)).unsqueeze(1).to(cells.dtype)
        cells = cells.movedim(3, 1) * mask
        logits = self.unet(cells, mask)
        if self.config.top:
            logits = self.out(functional.relu(self.head((cells + logits) * mask)).movedim(1, 3))
        logits = logits.reshape(strengths.shape).float()
        return 0.5 * (logits + logits.mT), strengths > 0


class SequenceNetwork(Network):
    """The built-in network without `thermodynamics`."""

    def forward(self, tokens: Tensor) -> Tensor:
        """Returns the symmetric logits, [B, L, L]."""
        return self.compute_logits_and_mask(tokens, None)[0]


class ThermodynamicNetwork(Network):
    """The built-in network with `thermodynamics`."""

    def forward(self, tokens: Tensor, pair_probabilities: Tensor) -> Tensor:
        """Returns the symmetric logits, [B, L, L]."""
        return self.compute_logits_and_mask(tokens, pair_probabilities)[0]


class FeatureNetwork(Network):
    """The built-in network with per-base features, and without `thermodynamics`."""

    def forward(self, tokens: Tensor, features: Tensor | None = None) -> Tensor:
        """Returns the symmetric logits, [B, L, L]. Without `features`, all of their values are missing."""
        return self.compute_logits_and_mask(tokens, None, features)[0]


class ThermodynamicFeatureNetwork(Network):
    """The built-in network with per-base features and `thermodynamics`."""

    def forward(self, tokens: Tensor, pair_probabilities: Tensor, features: Tensor | None = None) -> Tensor:
        """Returns the symmetric logits, [B, L, L]. Without `features`, all of their values are missing."""
        return self.compute_logits_and_mask(tokens, pair_probabilities, features)[0]


def compute_feature_channels(features: Tensor) -> Tensor:
    """Returns [B, L, 2 F]: whether each value is present, and its compressed magnitude. Both are 0 if it is missing."""
    is_missing = features.isnan()
    magnitudes = torch.asinh(FEATURE_VALUE_SCALE * features.masked_fill(is_missing, 0))
    return torch.stack([(~is_missing).float(), magnitudes], 3).flatten(2)


def compute_priors(strengths: Tensor, spans: Tensor, pair_probabilities: Tensor | None) -> Tensor:
    """Returns [B, L, L, F]: pair type, stem strengths, the probability and its fourth root if given, and span bins."""
    length = strengths.size(1)
    padded = functional.pad(strengths, [MAX_STEM_LENGTH] * 4)
    features = [(strengths == strength).float() for strength in (1, 2, 3)]
    for direction in (1, -1):
        # Accumulates toward the cell, so that a disallowed pair resets the sum of the more distant ones.
        stem = torch.zeros_like(strengths)
        for shift in range(MAX_STEM_LENGTH * direction, 0, -direction):
            neighbor = padded.narrow(1, MAX_STEM_LENGTH - shift, length).narrow(2, MAX_STEM_LENGTH + shift, length)
            stem = (stem + neighbor) * (neighbor > 0)
        features.append(stem * (strengths > 0) / MAX_STEM_LENGTH)
    if pair_probabilities is not None:
        features += [pair_probabilities, pair_probabilities.sqrt().sqrt()]
    bin_centers = torch.arange(2, 2 + SPAN_BIN_COUNT, device=spans.device)
    bins = (1 - ((spans + 1.0).log2().unsqueeze(2) - bin_centers).abs()).relu()
    return torch.cat([torch.stack(features, 3), bins.expand(*strengths.shape, SPAN_BIN_COUNT)], 3)


class Encoder(nn.Module):
    """An embedding, a BiLSTM and a Transformer: int64 [B, L] to [B, L, dim]."""

    def __init__(self, config: ModelConfig, feature_count: int = 0) -> None:
        super().__init__()
        self.embed = nn.Embedding(TOKEN_COUNT, config.dim)
        self.features = nn.ParameterList(torch.zeros(2, config.dim) for _ in range(feature_count))
        self.ahead = nn.LSTM(config.dim, config.dim // 2, batch_first=True)
        self.back = nn.LSTM(config.dim, config.dim // 2, batch_first=True)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                config.dim, config.heads, config.ffn, config.dropout, batch_first=True, norm_first=True
            )
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, tokens: Tensor, features: Tensor | None = None) -> Tensor:
        is_padding = tokens == PADDING_TOKEN
        vectors = self.embed(tokens)
        if features is not None:
            vectors = vectors + compute_feature_channels(features) @ torch.cat(list(self.features))
        # These indices reverse each sequence, and keep its padding at the end.
        indices = (~is_padding).sum(1, keepdim=True) - torch.arange(1, tokens.size(1) + 1, device=tokens.device)
        indices = torch.where(is_padding, indices + tokens.size(1), indices).unsqueeze(2).expand_as(vectors)
        forward, backward = self.run_lstms(vectors, vectors.gather(1, indices))
        vectors = vectors + torch.cat([forward, backward.gather(1, indices[..., : backward.size(2)])], 2)
        for layer in self.layers:
            vectors = layer(vectors, src_key_padding_mask=is_padding)
        normalized: Tensor = self.norm(vectors)
        return normalized

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def run_lstms(self, vectors: Tensor, reversed_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Runs both directions behind one graph break, because torch.compile does not trace `nn.LSTM`."""
        return self.ahead(vectors)[0].float(), self.back(reversed_vectors)[0].float()


class ChannelNorm(nn.LayerNorm):
    """Normalizes each cell of a [B, C, L, L] tensor over its channels."""

    def forward(self, input: Tensor) -> Tensor:
        cells = input.movedim(1, 3)
        if not torch.is_autocast_enabled(input.device.type):
            return super().forward(cells).movedim(3, 1)
        # CUDA autocast would return float32, doubling the memory traffic of the following operators.
        with torch.autocast(input.device.type, enabled=False):
            affine = self.weight.to(input.dtype), self.bias.to(input.dtype)
            return functional.layer_norm(cells, self.normalized_shape, *affine).movedim(3, 1)


class ResidualBlock(nn.Module):
    """Two 3 × 3 convolutions with a skip connection. It is initialized to nearly the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(width)
        self.first = nn.Conv2d(width, width, 3, padding="same")
        self.second = nn.Conv2d(width, width, 3, padding="same")
        nn.init.zeros_(self.second.weight)

    def forward(self, cells: Tensor, mask: Tensor) -> Tensor:
        residual: Tensor = self.second(functional.relu(self.first(self.norm(cells) * mask)) * mask)
        return cells + residual * mask


class UNetLevel(nn.Module):
    """The level of the U-Net with the width `channels[0]`, which contains the levels of `channels[1:]`."""

    def __init__(self, input_width: int, output_width: int, channels: tuple[int, ...], block_count: int) -> None:
        super().__init__()
        width = channels[0]
        self.is_innermost = len(channels) == 1
        self.down = nn.Conv2d(input_width, width, 4, stride=2, padding=1)
        self.down_norm = ChannelNorm(width)
        self.before = nn.ModuleList(ResidualBlock(width) for _ in range(block_count))
        self.after = nn.ModuleList(ResidualBlock(width) for _ in range(block_count))
        if not self.is_innermost:
            self.inner = UNetLevel(width, width, channels[1:], block_count)
            self.inner_norm = ChannelNorm(width)
        up_width = width if self.is_innermost or block_count else 2 * width
        self.up = nn.ConvTranspose2d(up_width, output_width, 4, stride=2, padding=1)

    def forward(self, cells: Tensor, mask: Tensor) -> Tensor:
        length = cells.size(2)
        mask = mask[:, :, ::2, ::2]
        # Padding an even length does not change the result, so an export pads without branching on the length.
        if torch.compiler.is_exporting() or length % 2:
            cells = functional.pad(cells, [0, 1, 0, 1])
        cells = functional.leaky_relu(self.down_norm(self.down(cells)), 0.2) * mask
        for block in self.before:
            cells = block(cells, mask)
        if not self.is_innermost:
            inner_output = functional.relu(self.inner_norm(self.inner(cells, mask))) * mask
            cells = cells + inner_output if len(self.after) else torch.cat([inner_output, cells], 1)
        for block in self.after:
            cells = block(cells, mask)
        upsampled: Tensor = self.up(cells)
        return upsampled.narrow(2, 0, length).narrow(3, 0, length)
