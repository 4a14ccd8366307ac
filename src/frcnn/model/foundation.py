"""A frozen vision transformer beside the backbone. Its features help most where labels are few."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.model.timm_models import Pretrained, create_timm_model

STRIDE = 16  # pixels of the network's input for each token


class Foundation(nn.Module):
    def __init__(self, name: str, channels: int, levels: int, pretrained: Pretrained | None = None) -> None:
        super().__init__()
        self.body = create_timm_model(name, pretrained, dynamic_img_size=True).requires_grad_(False)
        self.patch = self.body.patch_embed.patch_size[0]
        # These start at zero, so that training begins as it would without the transformer.
        self.gates = nn.ModuleList(nn.Conv2d(self.body.embed_dim, channels, 1) for _ in range(levels))
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Normalised [B, 3, H, W] -> for each level, [B, C, H / 16, W / 16] to add to it."""
        rows = images.shape[2] // STRIDE
        columns = images.shape[3] // STRIDE
        with torch.no_grad():
            tokens = self._tokens(images, rows, columns)
        maps = tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return [gate(maps) for gate in self.gates]

    def _tokens(self, images: Tensor, rows: int, columns: int) -> Tensor:
        """[B, rows * columns, width]. timm's own resampling of positions cannot be exported."""
        body = self.body
        shown = F.interpolate(images, (rows * self.patch, columns * self.patch), mode="bilinear")
        class_position, positions = body.pos_embed[:, :1], body.pos_embed[:, 1:]
        positions = positions.mT.unflatten(2, body.patch_embed.grid_size)
        patches = body.patch_embed.proj(shown) + F.interpolate(positions, (rows, columns), mode="bilinear")
        first = (body.cls_token + class_position).expand(len(images), -1, -1)
        tokens = body.norm(body.blocks(torch.cat([first, patches.flatten(2).mT], 1)))[:, 1:]
        return F.layer_norm(tokens, tokens.shape[2:]) / 2
