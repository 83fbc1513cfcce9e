"""How a child ends."""

import sys

import pytest


@pytest.mark.parametrize("call", ["end_child(7)", "Timer(0, end_child, [7]).start()"])
def test_a_child_flushes_its_output_whichever_thread_ends_it(fleet, call):
    fleet.write_app(
        f"""
        import logging, logging.handlers, sys, time
        from threading import Timer
        from supervisor.ipc.children import end_child

        sys.stdout.reconfigure(write_through=False)
        held = logging.handlers.MemoryHandler(10, target=logging.StreamHandler())
        logging.getLogger().addHandler(held)
        logging.warning("held back")
        print("half a line", end="")
        {call}
        time.sleep(30)
        """,
        prelude="",
    )

    run = fleet.launch([sys.executable, "app.py"])

    assert run.wait() == 7
    assert "held back" in run.log
    assert "half a line" in run.log
