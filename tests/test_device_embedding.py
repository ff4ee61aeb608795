"""What embedding does beside a GPU. Most of it runs on a CPU too. Needs no Ray or pydantic."""

import io
import os
import signal
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from runner import RunError, locations
from runner.core.resizing import Preprocess
from runner.encoders.image import ImageEncoder
from runner.evaluators.embedding import ChunkEmbedder
from runner.evaluators.frames import FrameLoader
from runner.execution.images import ImageWork
from runner.store.features import gather
from tests.conftest import ROOT, picture, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:.*is not writable")
PREPROCESS = Preprocess(32, 32, (0,) * 3, (1,) * 3)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def loader(fork, batch=5):
    return FrameLoader(PREPROCESS, 2, batch, fork=fork)


def rows_of(files):
    return [{"stamp": str(file), "path": str(file)} for file in files]


def photographs(folder, count):
    return sorted(write_pictures(folder, [f"{i:03}.jpg" for i in range(count)]).iterdir())


@pytest.fixture
def odd_files(tmp_path):
    """Six that can be read, and then two that can't."""
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(0).save(tmp_path / "turned.jpg", exif=turned)
    picture(1).convert("CMYK").save(tmp_path / "cmyk.jpg")
    picture(2).convert("L").save(tmp_path / "grey.jpg", progressive=True)
    picture(3).convert("RGBA").save(tmp_path / "clear.png")
    picture(4).quantize(16).save(tmp_path / "palette.gif")
    picture(5, (300, 300)).save(buffer := io.BytesIO(), "JPEG")
    half = buffer.getvalue()[: buffer.tell() // 2]
    (tmp_path / "mended.jpg").write_bytes(half + b"\xff\xd9")
    readable = sorted(tmp_path.glob("*.*"))
    (tmp_path / "cut.jpg").write_bytes(half)
    return [*readable, tmp_path / "cut.jpg", tmp_path / "gone.jpg"]


def described(items):
    return [(seen, frame is not None and frame.tobytes()) for seen, frame in items]


def test_processes_give_what_threads_do_for_odd_and_damaged_files(odd_files):
    forked, threaded = (described(loader(fork)(rows_of(odd_files))) for fork in (True, False))
    assert forked == threaded
    assert [seen.problem is None for seen, _ in forked] == [True] * 6 + [False] * 2


def test_a_batch_keeps_its_frames_while_the_processes_run_ahead(tmp_path):
    rows = rows_of(photographs(tmp_path, 300))  # several times round the ring
    forked, seen = loader(fork=True, batch=21), []
    abandoned = forked(rows[::-1])
    next(abandoned)
    abandoned.close()
    loaded = forked(rows)
    while batch := list(islice(loaded, 21)):
        time.sleep(0.05)
        seen += described(batch)
    assert seen == described(loader(fork=False)(rows))


def test_a_process_that_dies_is_an_error_and_not_a_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "read_bytes", lambda path: os._exit(1))
    with pytest.raises(RunError, match="decodes images died"):
        list(loader(fork=True)(rows_of([tmp_path / "a.jpg"])))


def test_a_failing_disk_raises_its_own_error(tmp_path):
    with pytest.raises(IsADirectoryError):
        list(loader(fork=True)(rows_of([tmp_path])))


@pytest.mark.parametrize("size", [(48, 40), (32, 32), (2400, 2000)])
def test_a_frame_is_that_of_the_packed_pixels_however_pillow_holds_them(tmp_path, size):
    (image := picture(0, size)).save(file := tmp_path / "a.bmp")
    ((_, frame),) = loader(fork=False)(rows_of([file]))
    packed = PREPROCESS.fit(torch.from_numpy(np.array(image)).permute(2, 0, 1))
    assert np.array_equal(frame[..., :3], packed.permute(1, 2, 0))


def test_s3_is_read_by_this_process(monkeypatch):
    readers = []
    monkeypatch.setattr(locations, "read_bytes", lambda path: readers.append(os.getpid()) or b"")
    list(loader(fork=True)(rows_of(["s3://bucket/a.jpg"])))
    assert readers == [os.getpid()]


def test_the_processes_end_when_their_parent_is_killed():
    program = (
        "from tests.test_device_embedding import *; forked = loader(fork=True); "
        "list(forked(rows_of(['gone.jpg']))); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) >= 2
        parent.send_signal(signal.SIGKILL)
        parent.communicate(timeout=30)  # the pipe stays open for as long as any of them lives


def embedded(model, files, store, device="cpu"):
    """The readable files' vectors, and the others' problems."""
    images = pd.DataFrame({"path": list(map(str, files))})
    work = ImageWork(images, ImageEncoder.find(model), "float32", store)
    embedder, rows = ChunkEmbedder(work.job(), device, threads=2), work.to_embed()
    for chunk in (rows[:20], rows[20:]):
        work.unreadable |= embedder(chunk).unreadable
    work.refresh()
    readable = ~images.index.isin(work.problems().index)
    return torch.from_numpy(gather(work.features().take(readable))), work.problems().to_dict()


def limit_batches(monkeypatch, most):
    """Returns the size of every batch that is tried."""
    tried, load = [], ImageEncoder.load

    def limited(*arguments):
        tower = load(*arguments)

        def run(images):
            tried.append(len(images))
            if len(images) > most:
                raise torch.OutOfMemoryError("simulated")
            return tower(images)

        return run

    monkeypatch.setattr(ImageEncoder, "load", limited)
    return tried


def test_a_batch_that_does_not_fit_is_halved_and_stays_so(tiny, tmp_path, monkeypatch):
    files = photographs(tmp_path / "images", 32)
    whole, _ = embedded(tiny, files, tmp_path / "whole")
    tried = limit_batches(monkeypatch, 6)
    halved, _ = embedded(tiny, files, tmp_path / "halved")
    assert tried == [20, 10, 5, 5, 5, 5, 5, 5, 2]
    torch.testing.assert_close(halved, whole, atol=1e-4, rtol=1e-4)


def test_an_image_that_does_not_fit_alone_is_an_error(tiny, tmp_path, monkeypatch):
    tried = limit_batches(monkeypatch, 0)
    with pytest.raises(torch.OutOfMemoryError):
        embedded(tiny, photographs(tmp_path / "images", 21), tmp_path / "features")
    assert tried == [20, 10, 5, 2, 1]


@needs_cuda
def test_a_gpu_stores_the_cpus_vectors_and_names_the_same_problems(tiny, odd_files, tmp_path):
    files = [*odd_files, *photographs(tmp_path / "images", 30)]
    (cpu, problems), (gpu, same) = (embedded(tiny, files, tmp_path / d, d) for d in ("cpu", "cuda"))
    assert problems == same and len(problems) == 2
    assert F.pdist(cpu).min() > 0.01  # or any order would pass
    torch.testing.assert_close(gpu, cpu, atol=1e-4, rtol=1e-3)
