#!/usr/bin/env python3
"""Builds the wheel and the image, installs the chart on a real API server, and runs its pods' commands in the image.

Run it as root, on Debian. It needs Rust, git, maturin, actionlint, debootstrap, buildah, bwrap, ip, openssl, etcd,
kube-apiserver, kubectl and helm.
"""

import argparse
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parent.parent
CHART = REPOSITORY / "deploy/chart"
RELEASE = "atlas-router"
ADMIN_KEY = "a-long-secret"
CLONE_NEWNET = 0x40000000
PROVIDER_PORT = 9000
# Longer than the server's own default for --grace.
SLOW_STREAM_SECONDS = 30
POOL = f"""default_model = "large"
models.small = {{ base_url = "http://127.0.0.1:{PROVIDER_PORT}/v1", input_price = 1, output_price = 1 }}
models.large = {{ base_url = "http://127.0.0.1:{PROVIDER_PORT}/v1", input_price = 20, output_price = 20 }}
"""
TOOLS = """models.m = { input_price = 1, output_price = 1 }
tools.calculator.builtin = "calculator"
tools.python.builtin = "python"
tools.ocr.builtin = "ocr"
tools.documents = { builtin = "documents", path = "handbook" }
"""
# A stand-in for the Prometheus Operator's definition. It takes any fields.
POD_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: podmonitors.monitoring.coreos.com }
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: { kind: PodMonitor, plural: podmonitors }
  versions:
    - name: v1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
"""
JOB = "spec.jobTemplate.spec.template.spec"
SERVER = "spec.template.spec"
# Each of the chart's options: a value for it, and an object and a field in which that must arrive.
OPTIONS: list[tuple[str, Any, str, str]] = [
    ("image", "atlas-router:other", "deployment", f"{SERVER}.containers[0].image"),
    ("imagePullSecrets", [{"name": "pull"}], "deployment", f"{SERVER}.imagePullSecrets"),
    ("secret", "other", "deployment", f"{SERVER}.containers[0].envFrom[0].secretRef.name"),
    ("pool", POOL + "# Changed.", "configmap", r"data.pool\.toml"),
    ("extraArgs", ["--timeout=90"], "deployment", f"{SERVER}.containers[0].args[-1:]"),
    ("graceSeconds", 300, "deployment", f"{SERVER}.containers[0].args"),
    ("resources.limits.memory", "14Gi", "deployment", f"{SERVER}.containers[0].resources.limits.memory"),
    ("autoscaling.minReplicas", 3, "hpa", "spec.minReplicas"),
    ("autoscaling.maxReplicas", 25, "hpa", "spec.maxReplicas"),
    ("autoscaling.cpuPercent", 55, "hpa", "spec.metrics[0].resource.target.averageUtilization"),
    ("podMonitor.labels", {"release": "stack"}, "podmonitor", "metadata.labels.release"),
    ("reprofile.schedule", "0 4 * * 1", "cronjob", "spec.schedule"),
    ("reprofile.days", 14, "cronjob", f'{JOB}.containers[0].env[?(@.name=="DAYS")].value'),
    ("reprofile.maxCost", 2.5, "cronjob", f'{JOB}.containers[0].env[?(@.name=="MAX_COST")].value'),
    ("reprofile.judge", "large", "cronjob", f'{JOB}.containers[0].env[?(@.name=="JUDGE")].value'),
    ("reprofile.logClaim", "learned", "cronjob", f"{JOB}.volumes[*].persistentVolumeClaim.claimName"),
    ("reprofile.claim", "collected", "cronjob", f"{JOB}.volumes[*].persistentVolumeClaim.claimName"),
    ("reprofile.resources.requests.memory", "3Gi", "cronjob", f"{JOB}.containers[0].resources.requests.memory"),
]


def attempt(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, **options)


def run(*command: str | Path, **options: Any) -> str:
    done = attempt(*command, **options)
    if done.returncode:
        sys.exit(f"FAILED: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def expect(claim: str, holds: bool, seen: object) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{seen}")
    print(f"ok: {claim}", flush=True)


def expect_text(claim: str, part: str, text: str) -> None:
    expect(claim, part in text, text)


def send_signal(process: subprocess.Popen[bytes], number: int) -> None:
    """To the program within, if this is bubblewrap, which passes no signal on."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(children[0]) if children else process.pid, number)


@contextmanager
def started(command: list[str], log: Path, is_ready: Callable[[], bool]) -> Iterator[subprocess.Popen[bytes]]:
    """Ends only when the program has, so that the next one's requests cannot reach it."""
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"FAILED to start: {' '.join(command)}\n{log.read_text()}")
                time.sleep(0.5)
            yield process
        finally:
            if process.poll() is None:
                send_signal(process, signal.SIGKILL)


def check_installed(work: Path, name: str, requirement: str) -> Path:
    """Gives the binary that pip installs."""
    venv = work / name
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--no-cache-dir", requirement)
    binary = venv / "bin/atlas-router"
    answer = run(binary, "route", "What is 347 times 29?", cwd=venv)
    expect_text(f"installed from {name}, the starter answers", "10063", answer)
    return binary


def check_wheel(work: Path, source: Path, release: bool) -> Path:
    run("maturin", "build", "--out", work / "wheels", *(["--release"] if release else []), cwd=source)
    (wheel,) = (work / "wheels").iterdir()
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.0f} MB")
    return check_installed(work, "wheel", str(wheel))


class Image:
    """Run by bubblewrap as a pod would run it, since `buildah run` has no read-only root."""

    def __init__(self, name: str) -> None:
        self.root = Path(run("buildah", "mount", run("buildah", "from", "--pull-never", name)))
        self.config: Json = json.loads(run("buildah", "inspect", "--type=image", name))["OCIv1"]["config"]
        # This stands in for the cluster's DNS.
        (self.root / "etc/hosts").write_text(f"127.0.0.1 localhost {RELEASE}\n")

    def command(self, words: list[str], mounts: dict[str, Path], variables: dict[str, str]) -> list[str]:
        users = (line.split(":") for line in (self.root / "etc/passwd").read_text().splitlines())
        _, _, user, group, _, home, _ = next(fields for fields in users if fields[2] == self.config["User"])
        command = ["bwrap", "--ro-bind", str(self.root), "/", "--proc", "/proc", "--dev", "/dev", "--clearenv"]
        command += ["--unshare-pid", "--as-pid-1", "--chdir", self.config["WorkingDir"]]
        for path, folder in mounts.items():
            (self.root / path.lstrip("/")).mkdir(exist_ok=True)
            command += ["--bind", str(folder), path]
        for name, value in (
            dict(pair.split("=", 1) for pair in self.config["Env"]) | {"HOME": home} | variables
        ).items():
            command += ["--setenv", name, value]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--bounding-set=-all"]
        return [*command, *words]


def check_context(work: Path, source: Path) -> None:
    """Whether the Dockerfile could compile, without compiling."""
    (work / "Containerfile").write_text("FROM scratch\nCOPY . /\n")
    run("buildah", "build", f"--file={work}/Containerfile", "--tag=context", source)
    context = Path(run("buildah", "mount", run("buildah", "from", "--pull-never", "context")))
    run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=context)
    target = Path(os.environ.get("CARGO_TARGET_DIR", source / "target"))
    _, inputs = (target / "debug/atlas-router.d").read_text().split(": ")
    sources = [Path(file).resolve().relative_to(source) for file in inputs.split()]
    missing = [file for file in sources if not (context / file).exists()]
    expect("the image's context has every file that the compiler read", bool(sources) and not missing, missing)


def make_base_images(work: Path) -> None:
    """Stand-ins for Debian's image and Rust's, so that no registry is needed."""
    root = work / "debian"
    run("debootstrap", "--variant=minbase", "bookworm", root)
    shutil.rmtree(root / "var/cache/apt/archives")
    # A machine behind a proxy has authorities of its own.
    shutil.copytree("/usr/local/share/ca-certificates", root / "usr/local/share/ca-certificates")
    container = run("buildah", "from", "scratch")
    run("buildah", "add", container, root, "/")
    run("buildah", "config", "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    run("buildah", "commit", "--rm", container, "base")


def compiling_flags() -> list[str]:
    """Has the Dockerfile's first stage compile, with this machine's toolchain and caches."""
    container = run("buildah", "from", "--pull-never", "base")
    install = "apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ make"
    run("buildah", "run", container, "sh", "-c", install)
    toolchain, target = run("rustc", "--print=sysroot"), os.environ["CARGO_TARGET_DIR"]
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    variables = {name: value for name, value in os.environ.items() if name in ("CARGO_TARGET_DIR", "CARGO_BUILD_JOBS")}
    variables |= {"PATH": f"{toolchain}/bin:/usr/bin", "CARGO_HOME": str(cargo)}
    run("buildah", "config", *(f"--env={name}={value}" for name, value in variables.items()), container)
    run("buildah", "commit", "--rm", container, "rust")
    folders = [toolchain, cargo / "registry", target]
    return ["--build-arg=RUST_IMAGE=localhost/rust", *(f"--volume={folder}:{folder}" for folder in folders)]


def build_images(work: Path, source: Path, binary: Path, release: bool) -> tuple[Image, Image]:
    """One with no build arguments of its own, and one with all."""

    def build(name: str, *flags: str) -> Image:
        base = "--build-arg=BASE_IMAGE=localhost/base"
        run("buildah", "build", "--pull-never", "--file=deploy/Dockerfile", f"--tag={name}", base, *flags, cwd=source)
        return Image(name)

    make_base_images(work)
    (work / "compiled/built/bin").mkdir(parents=True)
    shutil.copy(binary, work / "compiled/built/bin")
    compiled = [f"--build-context=build={work}/compiled", "--build-arg=RUST_IMAGE=localhost/base"]
    plain = build("plain", *(compiling_flags() if release else compiled))
    full = build("full", *compiled, "--build-arg=PACKAGES=tesseract-ocr", "--build-arg=ENCODERS=static transformer")
    return plain, full


def new_volume(work: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=work))
    folder.chmod(0o777)
    return folder


def graded_log() -> str:
    outcome = {"correct": True, "input_tokens": 20, "output_tokens": 5}
    outcomes = [outcome | {"model": model} for model in ("small", "large")]
    return "".join(json.dumps({"query": f"What is {n} and 1?", "outcomes": outcomes}) + "\n" for n in range(40))


class Provider(BaseHTTPRequestHandler):
    """Chat Completions, in which every model can add, and a stream is slow."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        numbers = re.findall(r"\d+", str(request["messages"][-1]["content"]))
        message = {"role": "assistant", "content": str(sum(map(int, numbers)))}
        usage = {"prompt_tokens": 20, "completion_tokens": 5}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())
            return
        for _ in range(SLOW_STREAM_SECONDS):
            self.send_chunk({"choices": [{"index": 0, "delta": {"content": "wait "}}]})
            time.sleep(1)
        self.send_chunk({"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def send_chunk(self, chunk: Json) -> None:
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def ask(question: str, stream: bool = False) -> Any:
    body = {"model": "auto", "messages": [{"role": "user", "content": question}], "stream": stream}
    headers = {"authorization": f"Bearer {ADMIN_KEY}", "content-type": "application/json"}
    request = urllib.request.Request("http://127.0.0.1:8080/v1/chat/completions", json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request, timeout=60)


def is_healthy() -> bool:
    with suppress(OSError), urllib.request.urlopen("http://127.0.0.1:8080/healthz", timeout=5):
        return True
    return False


def leave_the_network() -> None:
    """From here on there is no hub, and no port is taken."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    run("ip", "link", "set", "lo", "up")
    provider = ThreadingHTTPServer(("127.0.0.1", PROVIDER_PORT), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()


def check_download(work: Path, plain: Image) -> None:
    home = new_volume(work)
    (home / "pool.toml").write_text(POOL)
    (home / "log.jsonl").write_text(graded_log())
    shutil.copy("/etc/resolv.conf", plain.root / "etc")
    words = ["atlas-router", "profile", "--pool=pool.toml", "--outcomes=log.jsonl", "--out=profile"]
    run(*plain.command(words, {"/home/atlas": home, "/tmp": new_volume(work)}, {}))
    weights = list(home.rglob("model.safetensors"))
    expect("the plain image downloads its encoder into its home", bool(weights), weights)


def check_images(work: Path, plain: Image, full: Image) -> None:
    files = new_volume(work)
    shutil.copytree(REPOSITORY / "examples/tools/handbook", files / "handbook")
    for name, text in {"pool.toml": POOL, "tools.toml": TOOLS, "log.jsonl": graded_log()}.items():
        (files / name).write_text(text)

    def within(image: Image, words: list[str]) -> list[str]:
        mounts = {"/files": files, "/home/atlas": new_volume(work), "/tmp": new_volume(work)}
        return image.command(words, mounts, {"ATLAS_ADMIN_KEY": ADMIN_KEY})

    def failed_tools(image: Image) -> tuple[list[str], Any]:
        report = attempt(*within(image, ["atlas-router", "check", "--json", "--pool=/files/tools.toml"])).stdout
        works = {found["name"]: found["works"] for found in json.loads(report)["findings"]}
        return [tool for tool in ("calculator", "python", "documents", "ocr") if not works[tool]], report

    def serving(image: Image, encoder: str) -> list[str]:
        flags = ["--pool=/files/pool.toml", f"--profile=/files/{encoder}.profile"]
        return within(image, image.config["Entrypoint"] + image.config["Cmd"] + flags)

    who = attempt(*within(plain, ["sh", "-c", "id -u; touch /var/tmp/file"]))
    expect("it runs as 10001 on a read-only root", who.stdout == "10001\n" and "Read-only" in who.stderr, who)
    failed, report = failed_tools(plain)
    expect("the plain image has what every tool but ocr needs", failed == ["ocr"], report)
    failed, report = failed_tools(full)
    expect("PACKAGES adds what ocr needs", not failed, report)

    for encoder in ("static", "transformer"):
        flags = ["--pool=/files/pool.toml", "--outcomes=/files/log.jsonl", f"--out=/files/{encoder}.profile"]
        run(*within(full, ["atlas-router", "profile", f"--encoder={encoder}", *flags]))
        with started(serving(full, encoder), work / "server.log", is_healthy):
            reply = json.load(ask("What is 40 and 2?"))
        is_routed = (reply["model"], reply["choices"][0]["message"]["content"]) == ("small", "42")
        expect(f"with no hub, the {encoder} encoder that it carries routes a request", is_routed, reply)
    refusal = attempt(*serving(plain, "static"), timeout=60).stderr
    expect_text("the plain image cannot start there", "cannot get tokenizer.json", refusal)


@contextmanager
def api_server(work: Path) -> Iterator[None]:
    """With no controllers and no kubelet: it validates, admits and stores."""
    run("openssl", "genrsa", "-out", work / "accounts.key")
    (work / "tokens.csv").write_text("token,admin,admin,system:masters\n")
    os.environ["KUBECONFIG"] = str(work / "kubeconfig")
    os.environ["KUBECACHEDIR"] = str(work / "kubecache")
    run("kubectl", "config", "set-cluster", "check", "--server=https://127.0.0.1:6443", "--insecure-skip-tls-verify")
    run("kubectl", "config", "set-credentials", "admin", "--token=token")
    run("kubectl", "config", "set-context", "check", "--cluster=check", "--user=admin", "--namespace=check")
    run("kubectl", "config", "use-context", "check")
    server = ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={work}/certificates"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--token-auth-file={work}/tokens.csv", "--service-cluster-ip-range=10.0.0.0/24"]
    server += [f"--service-account-{flag}={work}/accounts.key" for flag in ("key-file", "signing-key-file")]
    server += ["--service-account-issuer=https://127.0.0.1:6443"]
    with (
        started(["etcd", f"--data-dir={work}/etcd"], work / "etcd.log", lambda: True),
        started(server, work / "api.log", lambda: attempt("kubectl", "get", "--raw=/readyz").returncode == 0),
    ):
        run("kubectl", "create", "namespace", "check")
        run("kubectl", "label", "namespace", "check", "pod-security.kubernetes.io/enforce=restricted")
        run("kubectl", "create", "serviceaccount", "default")
        run("kubectl", "create", "--filename=-", input=POD_MONITORS)
        yield


def field(kind: str, path: str) -> str:
    return run("kubectl", "get", kind, f"--output=jsonpath={{.items[0].{path}}}")


def admitted(kind: str, path: str) -> Json:
    """The spec of the pod that a controller would make."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": json.loads(field(kind, path))}
    made = run("kubectl", "create", "--dry-run=server", "--output=json", "--filename=-", input=json.dumps(pod))
    return dict(json.loads(made)["spec"])


def check_defaults(work: Path) -> None:
    (work / "pool.toml").write_text(POOL)
    run("helm", "install", RELEASE, CHART, f"--set-file=pool={work}/pool.toml")
    jobs = run("kubectl", "get", "cronjob", "--output=name")
    expect("the chart installs, with no job that would fail for lack of queries", not jobs, jobs)
    limits = admitted("deployment", SERVER)["containers"][0]["resources"]["limits"]
    cores = int(limits["cpu"])
    # Tesseract may take 1 GiB, and is the largest of the programs. A paused interpreter may take half of that.
    needed_gib = (cores + 1) * 1 + 4 * cores * 0.5 + 1
    expect("the memory limit holds every sandbox", int(limits["memory"].removesuffix("Gi")) >= needed_gib, limits)
    refusal = attempt("helm", "upgrade", RELEASE, CHART, "--reuse-values", "--set=reprofile.enabled=true").stderr
    expect_text("the job needs a budget", "set reprofile.maxCost", refusal)
    run("helm", "upgrade", RELEASE, CHART, "--reuse-values", "--set=reprofile.enabled=true,reprofile.maxCost=0")
    expect_text("which may be 0", '"MAX_COST","value":"0"', field("cronjob", f"{JOB}.containers[0].env"))


def check_options() -> None:
    """One upgrade for each option, and then an install with all."""
    flags = ["--set=podMonitor.enabled=true,reprofile.enabled=true"]
    run("helm", "upgrade", RELEASE, CHART, "--reuse-values", *flags)
    for name, value, kind, path in OPTIONS:
        before = field(kind, path)
        flags.append(f"--set-json={name}={json.dumps(value)}")
        run("helm", "upgrade", RELEASE, CHART, "--reuse-values", flags[-1])
        after = field(kind, path)
        expect(f"an upgrade sets {name}", innermost(value) in after and after != before, after)
    run("helm", "uninstall", RELEASE)
    run("helm", "install", RELEASE, CHART, *flags)
    pods = [admitted("deployment", SERVER), admitted("cronjob", JOB)]
    expect(
        "with all options, both pods are admitted and can pull", all("imagePullSecrets" in pod for pod in pods), pods
    )
    expect("the pod outlasts the server's grace", pods[0]["terminationGracePeriodSeconds"] == 330, pods[0])


def innermost(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    return innermost(value[0]) if isinstance(value, list) else str(value)


def as_kubelet(work: Path, image: Image, pod: Json, claims: dict[str, Path]) -> list[str]:
    """The command that runs a pod's container with its volumes and variables."""
    (container,) = pod["containers"]
    mounts = {}
    for mount in container["volumeMounts"]:
        volume = next(volume for volume in pod["volumes"] if volume["name"] == mount["name"])
        claim = volume.get("persistentVolumeClaim")
        folder = mounts[mount["mountPath"]] = claims[claim["claimName"]] if claim else new_volume(work)
        if "configMap" in volume:
            (folder / "pool.toml").write_text(field("configmap", r"data.pool\.toml"))
            folder.chmod(0o755)
    secret = {"ATLAS_ADMIN_KEY": ADMIN_KEY}
    variables = dict(secret)
    for entry in container.get("env", []):
        source = entry.get("valueFrom")
        variables[entry["name"]] = secret[source["secretKeyRef"]["key"]] if source else entry.get("value", "")
    words = container.get("command", image.config["Entrypoint"]) + container.get("args", [])
    return image.command(words, mounts, variables)


def check_pods(work: Path, image: Image) -> None:
    claims = {"learned": new_volume(work), "collected": new_volume(work)}
    (claims["collected"] / "collected.jsonl").write_text(graded_log())
    server = as_kubelet(work, image, admitted("deployment", SERVER), claims)

    def run_job() -> str:
        return run(*as_kubelet(work, image, admitted("cronjob", JOB), claims))

    with started(server, work / "server.log", is_healthy) as process:
        keep = ["atlas-router", "tenant", "set", "default", "--keep-queries=30"]
        run(*image.command(keep, {}, {"ATLAS_API_KEY": ADMIN_KEY}))
        models = {json.load(ask(f"What is {n} plus {3 * n}?"))["model"] for n in range(200)}
        expect("the Deployment's command serves the default model", models == {"large"}, models)
        expect_text("the job learns from that traffic, and publishes", "Published version 1", run_job())
        reply = json.load(ask("What is 500 plus 7?"))
        expect("the server then routes to the small model", reply["model"] == "small", reply)

        run("helm", "upgrade", RELEASE, CHART, "--reuse-values", "--set=reprofile.claim=,reprofile.judge=")
        expect_text("its next run pays only for the new query", "added 1 quer", run_job())

        stream = ask("What is 1 plus 2?", stream=True)
        send_signal(process, signal.SIGTERM)
        events = stream.read().decode()
        expect_text(f"a stream of {SLOW_STREAM_SECONDS} seconds outlives SIGTERM", '"finish_reason":"stop"', events)
        expect("and the server then exits with 0", process.wait(30) == 0, (work / "server.log").read_text())


def use_own_storage(work: Path) -> None:
    """These settings need neither a container runtime nor an overlay file system."""
    settings = f'[storage]\ndriver = "vfs"\ngraphroot = "{work}/storage"\nrunroot = "{work}/run"\n'
    (work / "storage.conf").write_text(settings)
    os.environ.update(CONTAINERS_STORAGE_CONF=str(work / "storage.conf"), BUILDAH_ISOLATION="chroot")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--release",
        action="store_true",
        help="check the last commit as users get it: pip compiles it from its git URL, and the Dockerfile for the "
        "image. Otherwise the wheel and the image hold a debug build of the working tree",
    )
    release = parser.parse_args().release
    run("actionlint", cwd=REPOSITORY)
    with tempfile.TemporaryDirectory() as folder:
        work, source = Path(folder), REPOSITORY
        use_own_storage(work)
        if release:
            # Cargo goes by files' times, so it would take a build of the commit for one of the working tree.
            os.environ["CARGO_TARGET_DIR"] = str(REPOSITORY / "target/last-commit")
            source = work / "source"
            run("git", "clone", REPOSITORY, source)
            check_installed(work, "git", f"git+{source.as_uri()}")
        binary = check_wheel(work, source, release)
        if not release:
            check_context(work, source)
        plain, full = build_images(work, source, binary, release)
        check_download(work, plain)
        leave_the_network()
        check_images(work, plain, full)
        with api_server(work):
            check_defaults(work)
            check_options()
            check_pods(work, full)


if __name__ == "__main__":
    main()
