"""The program behind the window: shows the frames on its stdin until they end or it is closed.

It first prints `ready` and its video driver. A frame is its height and width as two little-endian
uint32, then its RGB bytes.
"""

import queue
import struct
import sys
import threading

import pygame

_LEAST_SIDE = 400  # Smaller pictures are enlarged by a whole factor.

Frames = queue.Queue[pygame.Surface | None]


def _receive(frames: Frames) -> None:
    # Not sys.stdin: Python aborts at exit if a thread is still reading that.
    with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
        while len(header := pipe.read(8)) == 8:
            height, width = struct.unpack("<II", header)
            pixels = pipe.read(height * width * 3)
            if len(pixels) == height * width * 3:
                frames.put(pygame.image.frombuffer(pixels, (width, height), "RGB"))
    frames.put(None)


def _draw(frame: pygame.Surface) -> None:
    screen = pygame.display.get_surface()
    if screen is None:
        factor = max(1, _LEAST_SIDE // max(frame.get_size()))
        size = (frame.get_width() * factor, frame.get_height() * factor)
        screen = pygame.display.set_mode(size, pygame.RESIZABLE)
    place = frame.get_rect().fit(screen.get_rect())
    screen.fill("black")
    screen.blit(pygame.transform.scale(frame, place.size), place)
    pygame.display.flip()


def _asks_to_close(event: pygame.event.Event) -> bool:
    return event.type == pygame.QUIT or (
        event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
    )


def main(title: str) -> None:
    pygame.display.init()
    pygame.display.set_caption(title)
    print("ready", pygame.display.get_driver(), flush=True)
    frames: Frames = queue.Queue(maxsize=1)
    threading.Thread(target=_receive, args=(frames,), daemon=True).start()
    while not any(map(_asks_to_close, pygame.event.get())):
        try:
            frame = frames.get(timeout=0.02)
        except queue.Empty:
            continue
        if frame is None:
            break
        _draw(frame)
    pygame.quit()


if __name__ == "__main__":
    main(sys.argv[1])
