def test_a_copy_of_the_stall_file_is_never_written_to(host, start_agent):
    host.kernel.stall(1)
    before = (host.kernel.proc / "pressure/memory").read_text()
    start_agent(*host.flags).await_steps()
    assert (host.kernel.proc / "pressure/memory").read_text() == before
