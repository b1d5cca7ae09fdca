"""`edgeface build`."""

from __future__ import annotations

import argparse
from pathlib import Path

from tqdm import tqdm

from ..backends.gpu import find_gpu
from ..backends.tensorrt.builder import WORKSPACE_MIB
from ..backends.tensorrt.cuda import load_pycuda
from ..backends.tensorrt.engines import GPU_PRECISION, EngineOrder, load_engine
from ..backends.tensorrt.library import RTX, load_library
from ..cache import Cache
from ..errors import BackendError, CacheError, OptionError
from ..files import check_writable, same_file
from ..model import Model
from ..spec import PRECISIONS
from .options import add_shape_options

_MODEL_SUFFIXES = (".onnx", ".safetensors", ".pth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="face", help="a bundled name or a model file (default: face)")
    parser.add_argument("--precision", choices=PRECISIONS, default=GPU_PRECISION, help="default: %(default)s")
    parser.add_argument("--out", type=Path, help="the engine file; without it, the engine goes to Detector's cache")
    parser.add_argument("--workspace", type=int, default=WORKSPACE_MIB, metavar="MIB", help="default: %(default)s")
    add_shape_options(parser)


def run(options: argparse.Namespace) -> int:
    model = Model.open(options.model)
    geometry = model.geometry(options.size, options.batch, options.frame_size)
    if options.out and (options.out.suffix.lower() in _MODEL_SUFFIXES or same_file(options.out, Path(model.name))):
        raise OptionError(f"{options.out} is a model's name, which an engine must not replace; end it in .engine")
    try:
        gpu = find_gpu()
    except BackendError as error:
        if options.out is None:
            raise BackendError(
                f"only a working GPU can warm the cache; to write a file, add --out. Here, {error}"
            ) from error
        gpu = None
    library = load_library() if gpu else load_library([RTX])  # the only one that builds without a GPU

    with tqdm(desc="building", unit=" steps", leave=False, disable=None) as bar:

        def progress(phase: str) -> None:
            bar.set_postfix_str(phase, refresh=False)
            bar.update()

        order = EngineOrder(library, gpu, model, options.precision, geometry, options.workspace, progress)
        outcome = _warm(order, Cache(options.cache_dir)) if options.out is None else _write(order, options.out)
    print(outcome)
    return 0


def _warm(order: EngineOrder, cache: Cache) -> str:
    def refuse(error: CacheError) -> None:
        raise error

    order.open_cached(cache, refuse).close()
    return f"the {order.precision} engine for {order.gpu} is in {cache.folder}, and agrees with the CPU"


def _write(order: EngineOrder, out: Path) -> str:
    check_writable(out)  # before minutes of building
    engine = order.build()
    try:
        find_gpu()
        load_pycuda()
    except BackendError:
        verdict = "it cannot run here, so it will be checked against the CPU where it is loaded"
    else:
        load_engine(order.library, engine).close()
        verdict = "it agrees with the CPU"
    engine.write(out)
    size = len(engine.data) / 1e6
    return f"wrote {out} and {out.name}.json ({order.precision}, {size:.1f} MB, {order.library}); {verdict}"
