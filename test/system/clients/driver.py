"""The test driver for the Python clients.

It reads one JSON command per line from drivers.ts, and writes one JSON outcome for each.
"""

import asyncio
import dataclasses
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from google.protobuf.json_format import ParseDict

from toolcap import AsyncClient, Client, Decision, RefusedError, Tls, ToolcapError
from toolcap.v1.limiter_pb2 import ShouldAllowResponse

IS_SYNC = sys.argv[1] == "sync"
DECISION_FIELDS = [field.name for field in ShouldAllowResponse.DESCRIPTOR.fields]

clients = {}
thread_pool = ThreadPoolExecutor(1024)


class WorkError(Exception):
    pass


def convert_keys_to_snake_case(fields):
    return {
        re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name): value for name, value in fields.items()
    }


def convert_keys_to_camel_case(fields):
    return {re.sub("_(.)", lambda match: match[1].upper(), name): value for name, value in fields.items()}


def serialize_decision(decision):
    fields = {name: getattr(decision, name) for name in DECISION_FIELDS}
    fields["reason"] = f"REASON_{decision.reason.name}"
    fields["rules"] = [convert_keys_to_camel_case(dataclasses.asdict(rule)) for rule in decision.rules]
    cause = decision.cause and str(decision.cause)
    return {"decision": convert_keys_to_camel_case(fields), "headers": decision.headers(), "cause": cause}


def invoke_method(method, *arguments, **options):
    bound_method = partial(method, *arguments, **options)
    if IS_SYNC:
        return asyncio.get_running_loop().run_in_executor(thread_pool, bound_method)
    return bound_method()


def create_client(address, token, timeout_ms, on_unreachable="refuse", tls=None):
    tls_options = tls and {
        name: pem if name == "server_name" else pem.encode()
        for name, pem in convert_keys_to_snake_case(tls).items()
    }
    return (Client if IS_SYNC else AsyncClient)(
        address,
        token=token,
        tls=Tls(**tls_options) if tls else False,
        timeout=timeout_ms / 1000,
        on_unreachable=on_unreachable,
    )


async def perform_run(run_context, step):
    hold_seconds = step.get("holdMs", 0) / 1000
    leases = []

    def finish_work(lease):
        leases.append(lease)
        lease.report(**step.get("settlement", {}))
        if step.get("shouldRefund"):
            lease.refund()
        if step.get("shouldFail"):
            raise WorkError

    def run_work_in_thread():
        with run_context as lease:
            time.sleep(hold_seconds)
            finish_work(lease)

    try:
        if IS_SYNC:
            await invoke_method(run_work_in_thread)
        else:
            async with run_context as lease:
                await asyncio.sleep(hold_seconds)
                finish_work(lease)
    except RefusedError as refusal:
        return serialize_decision(refusal.decision) | {"hasRun": False}
    except WorkError:
        pass
    else:
        assert not step.get("shouldFail"), "run did not propagate the work's error"
    return serialize_decision(leases[0].decision) | {"hasRun": True, "isLeaseLost": leases[0].lost}


async def perform_action(client_id, step):
    client = clients.get(client_id)
    call = convert_keys_to_snake_case(step.get("call", {}))
    max_wait = step.get("maxWaitMs", 0) / 1000
    match step["action"]:
        case "open":
            clients[client_id] = create_client(**convert_keys_to_snake_case(step["options"]))
        case "close":
            await invoke_method(client.close)
        case "headers":
            return serialize_decision(Decision(ParseDict(step["decision"], ShouldAllowResponse())))
        case "shouldAllow":
            return serialize_decision(await invoke_method(client.should_allow, **call))
        case "waitUntilAllowed":
            decision = await invoke_method(client.wait_until_allowed, max_wait=max_wait, **call)
            return serialize_decision(decision)
        case "run":
            return await perform_run(client.run(max_wait=max_wait, **call), step)
        case "decideConcurrently":
            steps = [{"action": "shouldAllow", "call": call} for call in step["calls"]]
            return {"outcomes": await asyncio.gather(*(execute_step(client_id, step) for step in steps))}
        case "settle":
            options = {name: step.get(name) for name in ("cost", "amounts", "traceparent")}
            return {"applied": await invoke_method(client.settle, step["receipt"], **options)}
        case "renew":
            return {"applied": await invoke_method(client.renew, step["receipt"])}
    return {}


async def execute_step(client_id, step):
    try:
        async with asyncio.timeout(step["cancelAfterMs"] / 1000 if "cancelAfterMs" in step else None):
            return await perform_action(client_id, step)
    except ToolcapError as error:
        return {"error": {"code": error.code.value[0], "message": str(error)}}
    except TimeoutError:
        return {"isCancelled": True}


async def handle_command(command):
    outcome = await execute_step(command["clientId"], command["step"])
    print(json.dumps({"id": command["id"], "outcome": outcome}), flush=True)


async def main():
    command_reader = asyncio.StreamReader(limit=2**30)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(command_reader), sys.stdin
    )
    async with asyncio.TaskGroup() as task_group:
        async for line in command_reader:
            task_group.create_task(handle_command(json.loads(line)))


asyncio.run(main())
