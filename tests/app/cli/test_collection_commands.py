"""Tests of the commands and the `Client` options for collections, metadata and verification by name."""

import pytest

import facespace
from tests.support.command_line import write_file

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("runner_name", ["run_local", "run_remote"])
def test_commands_manage_and_use_a_collection(request, runner_name, ann_face, grace_face):
    run = request.getfixturevalue(runner_name)
    ann_path = write_file("a.png", ann_face)
    assert run("gallery", "collections", "create", "acme").record == {"id": "acme", "people": 0, "faces": 0, "keys": 0}
    assert run("gallery", "add", ann_path, "--person", "Ann", "--collection", "acme").record["outcome"] == "enrolled"
    assert run("gallery", "people").records == []
    assert run("gallery", "set-metadata", "Ann", '{"id": 7}', "--collection", "acme").record["metadata"] == {"id": 7}
    assert run("gallery", "set-metadata", "Ann", "{", "--collection", "acme").exit_code == 2
    (face,) = run("identify", ann_path, "--collection", "acme").record["faces"]
    assert (face["person"], face["metadata"]) == ("Ann", {"id": 7})
    for path, is_same_person in ((ann_path, True), (write_file("g.png", grace_face), False)):
        assert run("gallery", "verify", "Ann", path, "--collection", "acme").record["same_person"] is is_same_person
    assert run("gallery", "set-metadata", "Ann", "null", "--collection", "acme").record == {"person": "Ann", "faces": 1}
    run("gallery", "people", "--collection", "typo").assert_aborted("no collection `typo`")
    assert run("gallery", "people", "--collection", "").exit_code == 2

    key_id = run("gallery", "collections", "add-key", "acme", "--role", "client").record["id"]
    assert run("gallery", "collections", "keys", "acme").record["id"] == key_id
    assert run("gallery", "collections", "revoke-key", "acme", key_id).exit_code == 0
    run("gallery", "collections", "revoke-key", "acme", key_id).assert_aborted("no key with that id")
    run("gallery", "collections", "erase", "acme", stdin="n\n").assert_aborted("nothing was changed")
    assert run("gallery", "collections", "erase", "acme", "--yes").record["faces"] == 1
    assert [row["id"] for row in run("gallery", "collections", "list", "--format", "csv").rows] == ["default"]


def test_collection_key_selects_its_collection_in_commands_and_client(run_remote, proxy, ann_face):
    run_remote("gallery", "collections", "create", "beta")
    key = run_remote("gallery", "collections", "add-key", "beta", "--role", "admin").record["key"]
    path = write_file("a.png", ann_face)
    assert run_remote("gallery", "add", path, "--person", "Bea", FACESPACE_ADMIN_KEY=key).exit_code == 0
    assert run_remote("gallery", "people", "--collection", "beta").record["person"] == "Bea"
    with facespace.Client(proxy.url, key) as client:
        assert client.identify(path, collection="beta")[0].person == "Bea"
        assert client.verify(path, person="Bea").same_person
        with pytest.raises(facespace.FacespaceError, match="valid only for the collection `beta`"):
            client.identify(path, collection="default")
    run_remote("gallery", "collections", "erase", "beta", "--yes")
