"""Speech to text, after the architecture of Silero's model. The weights are random."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Swish(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sigmoid = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.sigmoid(x)


class SqueezeExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce, self.expand = nn.Conv1d(width, width // 5, 1), nn.Conv1d(width // 5, width, 1)
        self.swish, self.sigmoid = Swish(), nn.Sigmoid()
        self.scale = torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x: Tensor) -> Tensor:
        gate = self.expand(self.swish(self.reduce(x.mean(dim=2).unsqueeze(2))))
        return self.scale.mul(self.sigmoid(gate), x)


class SpeechBlock(nn.Module):
    """With stride 2 it has no skip and no gate. `fused`: batch norm is already folded into the convolutions."""

    def __init__(self, inputs: int, width: int, stride: int = 1, repeat: int = 1, fused: bool = True) -> None:
        super().__init__()

        def unit(convolution: nn.Conv1d) -> list[nn.Module]:
            if fused:
                return [nn.Sequential(convolution, nn.ReLU()), nn.Identity(), nn.Identity(), nn.Dropout(0.1)]
            return [convolution, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)]

        self.skip = stride == 1
        self.skip_add = torch.ao.nn.quantized.FloatFunctional()
        self.layers = nn.Sequential()
        for _ in range(repeat):
            self.layers.extend(unit(nn.Conv1d(inputs, width, 7, stride, 3, groups=8 if inputs == width else 1)))
            if self.skip:
                self.layers.append(SqueezeExcite(width))
            self.layers.extend(unit(nn.Conv1d(width, width, 1)))

    def forward(self, x: Tensor) -> Tensor:
        y = self.layers(x)
        return self.skip_add.add(y, x) if self.skip else y


class AudioNormalize(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reflect = nn.ReflectionPad1d(80)
        bell = torch.exp(-0.5 * (torch.arange(-80, 81) / 20) ** 2)
        self.register_buffer("filter_", (bell / bell.sum()).view(1, 1, -1))

    def forward(self, spectrum: Tensor) -> Tensor:
        spectrum = torch.log1p(spectrum * 1048576)
        if len(spectrum.shape) == 2:
            spectrum = spectrum[None, :, :]
        loudness = F.conv1d(self.reflect(spectrum.mean(dim=1, keepdim=True)), self.filter_)
        return spectrum.add(-loudness.mean(dim=-1, keepdim=True))


class SpeechToText(nn.Module):
    def __init__(self, width: int = 512, labels: int = 999) -> None:
        super().__init__()
        self.n_fft, self.hop_length, self.win_length = 320, 160, 320
        self.audio_normalize = AudioNormalize()
        self.quant, self.dequant = torch.ao.quantization.QuantStub(), torch.ao.quantization.DeQuantStub()
        self.encoder = nn.Sequential()
        for inputs, fused in (self.n_fft // 2 + 1, True), (width, True), (width, False):
            self.encoder.append(SpeechBlock(inputs, width, stride=2))
            self.encoder.extend(SpeechBlock(width, width, repeat=2 if fused else 1, fused=fused) for _ in range(6))
        layer = nn.TransformerEncoderLayer(width, nhead=2, dim_feedforward=width)
        self.decoder = nn.TransformerEncoder(layer, 16, enable_nested_tensor=False)
        self.fc = nn.Conv1d(width, labels, 1)
        self.softmax = nn.Softmax(dim=2)
        # With the default weights the signal dies out on the way, and any audio gives one answer.
        for module in self.modules():
            if isinstance(module, nn.Conv1d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, audio: Tensor) -> Tensor:
        window = torch.hann_window(self.n_fft, dtype=audio.dtype, device=audio.device)
        x = torch.stft(audio, self.n_fft, self.hop_length, self.win_length, window, return_complex=True)
        x = torch.view_as_real(x)
        x = self.audio_normalize(torch.sqrt(x[:, :, :, 0] ** 2 + x[:, :, :, 1] ** 2))
        x = self.dequant(self.encoder(self.quant(x)))
        x = self.decoder(x.permute(2, 0, 1).contiguous()).permute(1, 2, 0).contiguous()
        return self.softmax(self.fc(x).transpose(1, 2).contiguous())
