"""Read a device image of any kind."""

from collections.abc import Iterable
from contextlib import suppress

from orchestrator.artifacts.formats import elf
from orchestrator.artifacts.formats.device import DeviceImage, is_ptx
from orchestrator.artifacts.formats.reading import FormatError
from orchestrator.artifacts.kernels.code_object import read_code_object
from orchestrator.artifacts.kernels.cubin import read_cubin
from orchestrator.artifacts.kernels.pieces import ImagePiece, Program
from orchestrator.artifacts.kernels.ptx import read_ptx


def read_program(image: DeviceImage) -> Program | None:
    """None for an image that is not read, such as LLVM bitcode. Raises FormatError if it is damaged."""
    content = image.read()
    if content[:4] == elf.MAGIC:
        binary = elf.Elf(content)
        program = read_cubin(binary) if binary.machine == elf.EM_CUDA else read_code_object(binary)
        program.has_line_info = any(section.name == b".debug_line" for section in binary.sections)
        return program
    return read_ptx(content[:], image.options) if is_ptx(content) else None


def kernels_of(program: Program | None) -> list[ImagePiece]:
    return [piece for piece in program.pieces if piece.kind == "kernel"] if program else []


def has_kernels(images: Iterable[DeviceImage]) -> bool:
    """Whether a kernel can be read in any of them. The smallest are tried first."""
    for image in sorted(images, key=lambda image: image.stored_size):
        with suppress(FormatError):
            if kernels_of(read_program(image)):
                return True
    return False
