from benchmarks import kills


def test_killed_server_neither_loses_nor_relearns_records(tmp_path, database_url):
    counts = kills.run_kill_test(tmp_path, 2 if database_url else 3, database_url)
    assert counts["Records acknowledged"] > 0
    assert counts["Requests cut off and sent again"] > 0
    assert {name: counts[name] for name in kills.FAULTS} == dict.fromkeys(kills.FAULTS, 0)
