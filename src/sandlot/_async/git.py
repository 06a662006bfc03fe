"""`sandbox.git`."""

from collections.abc import Mapping, Sequence
from typing import get_args
from urllib.parse import quote, unquote, urlsplit

from sandlot._async.git_runner import AsyncGitRunner
from sandlot._async.link import AsyncLink
from sandlot._shared.git_state import GitBranches, GitResetMode, GitStatus
from sandlot._shared.results import CommandResult

Envs = Mapping[str, str] | None


def _flag(option: str, value: object) -> list[str]:
    return [] if not value else [option] if value is True else [f"{option}={value}"]


def _config(git: AsyncGitRunner, scope: str, path: str | None) -> list[str]:
    if scope not in ("global", "local", "system"):
        raise git.invalid("scope must be one of global, local, system")
    if scope == "local" and not path:
        raise git.invalid("the local scope needs the repository's `path`")
    return [*(["-C", path] if path and scope == "local" else []), "config", f"--{scope}"]


class AsyncGit:
    """Runs the template's git. `path` is the repository.

    `envs`, `user`, `cwd`, `timeout` and `request_timeout` are as for `commands.run`, but by default
    there is no timeout. If git fails, `CommandExitException` has its output. Calls that contact a
    remote raise `GitAuthException` if it does not let them in.
    """

    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    async def clone(
        self,
        url: str,
        path: str | None = None,
        branch: str | None = None,
        depth: int | None = None,
        username: str | None = None,
        password: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
        dangerously_store_credentials: bool = False,
    ) -> CommandResult:
        """Clones into `path`, by default a folder named after the repository.

        Credentials, given or in the URL, are kept only with `dangerously_store_credentials`.
        """
        git = AsyncGitRunner(self._link, "clone", None, envs, user, cwd, timeout, request_timeout)
        if url.startswith(("http://", "https://")) and (parts := urlsplit(url)).username:
            if not password:
                username = unquote(parts.username)
                password = unquote(parts.password or "x-oauth-basic")  # the name is then a token
            url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        if password:
            git.authenticate(url, username, password)
        if username and password and dangerously_store_credentials:
            url = url.replace("://", f"://{quote(username, '')}:{quote(password, '')}@", 1)
        one_branch = [f"--branch={branch}", "--single-branch"] if branch else []
        target = [path] if path else []
        return await git.contact("clone", *one_branch, *_flag("--depth", depth), "--", url, *target)

    async def init(
        self,
        path: str,
        bare: bool = False,
        initial_branch: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Makes a repository, and its folder if need be."""
        git = AsyncGitRunner(self._link, "init", None, envs, user, cwd, timeout, request_timeout)
        return await git(
            "init", *_flag("--bare", bare), *_flag("--initial-branch", initial_branch), "--", path
        )

    async def status(
        self,
        path: str,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> GitStatus:
        """The branch, how it stands to its upstream, and the files that differ."""
        git = AsyncGitRunner(self._link, "status", path, envs, user, cwd, timeout, request_timeout)
        return GitStatus._parse((await git("status", "--porcelain=2", "--branch", "-z")).stdout)

    async def add(
        self,
        path: str,
        files: Sequence[str] | None = None,
        all: bool = True,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Stages `files`. Without them: everything, or with `all=False`, what is under `path`."""
        git = AsyncGitRunner(self._link, "add", path, envs, user, cwd, timeout, request_timeout)
        if isinstance(files, str):
            files = [files]
        return await git("add", *(["--", *files] if files else ["-A" if all else "."]))

    async def commit(
        self,
        path: str,
        message: str,
        author_name: str | None = None,
        author_email: str | None = None,
        allow_empty: bool = False,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Commits what is staged, by default as the configured user."""
        git = AsyncGitRunner(self._link, "commit", path, envs, user, cwd, timeout, request_timeout)
        name = ["-c", f"user.name={author_name}"] if author_name else []
        email = ["-c", f"user.email={author_email}"] if author_email else []
        return await git(
            *name, *email, "commit", "-m", message, *_flag("--allow-empty", allow_empty)
        )

    async def reset(
        self,
        path: str,
        mode: GitResetMode | None = None,
        target: str | None = None,
        paths: Sequence[str] | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Resets HEAD, or only `paths`, to `target`. By default that is a mixed reset to HEAD."""
        git = AsyncGitRunner(self._link, "reset", path, envs, user, cwd, timeout, request_timeout)
        if mode and mode not in get_args(GitResetMode):
            raise git.invalid(f"mode must be one of {', '.join(get_args(GitResetMode))}")
        how = [f"--{mode}"] if mode else []
        return await git("reset", *how, *git.names(target), *(["--", *paths] if paths else []))

    async def restore(
        self,
        path: str,
        paths: Sequence[str],
        staged: bool | None = None,
        worktree: bool | None = None,
        source: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Restores `paths` in the working tree, or with `staged` alone, only in the index."""
        git = AsyncGitRunner(self._link, "restore", path, envs, user, cwd, timeout, request_timeout)
        worktree = not staged if worktree is None else worktree
        if not (paths and (staged or worktree)):
            raise git.invalid("restore needs at least one path, and `staged` or `worktree`")
        where = [*_flag("--staged", staged), *_flag("--worktree", worktree)]
        return await git("restore", *where, *_flag("--source", source), "--", *paths)

    async def push(
        self,
        path: str,
        remote: str | None = None,
        branch: str | None = None,
        set_upstream: bool = True,
        username: str | None = None,
        password: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Pushes. With a `remote`, the branch then tracks it, unless `set_upstream` is false.

        Raises:
            GitUpstreamException: If it is not clear where to push.
        """
        git = AsyncGitRunner(self._link, "push", path, envs, user, cwd, timeout, request_timeout)
        remote = await git.authenticate_to(remote, username, password, "--push")
        target = git.names(remote or (branch and "origin"), branch or (remote and "HEAD"))
        return await git.contact(
            "push", *_flag("--set-upstream", set_upstream and bool(target)), *target
        )

    async def pull(
        self,
        path: str,
        remote: str | None = None,
        branch: str | None = None,
        username: str | None = None,
        password: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Pulls, by default from the current branch's upstream.

        Raises:
            GitUpstreamException: If it is not clear what to pull.
        """
        git = AsyncGitRunner(self._link, "pull", path, envs, user, cwd, timeout, request_timeout)
        remote = await git.authenticate_to(remote, username, password)
        return await git.contact("pull", *git.names(remote or (branch and "origin"), branch))

    async def branches(
        self,
        path: str,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> GitBranches:
        """The local branches."""
        git = AsyncGitRunner(
            self._link, "branches", path, envs, user, cwd, timeout, request_timeout
        )
        listing = await git("for-each-ref", "--format=%(HEAD)%(refname:lstrip=2)", "refs/heads")
        return GitBranches._parse(listing.stdout)

    async def create_branch(
        self,
        path: str,
        branch: str,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Makes a branch at HEAD, and switches to it."""
        git = AsyncGitRunner(
            self._link, "create_branch", path, envs, user, cwd, timeout, request_timeout
        )
        return await git("checkout", "-b", *git.names(branch))

    async def checkout_branch(
        self,
        path: str,
        branch: str,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Switches to a branch, tag or commit."""
        git = AsyncGitRunner(
            self._link, "checkout_branch", path, envs, user, cwd, timeout, request_timeout
        )
        return await git("checkout", *git.names(branch), "--")

    async def delete_branch(
        self,
        path: str,
        branch: str,
        force: bool = False,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Deletes a branch. One that is not merged needs `force`."""
        git = AsyncGitRunner(
            self._link, "delete_branch", path, envs, user, cwd, timeout, request_timeout
        )
        return await git("branch", "-D" if force else "-d", *git.names(branch))

    async def remote_add(
        self,
        path: str,
        name: str,
        url: str,
        fetch: bool = False,
        overwrite: bool = False,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Adds a remote, or with `overwrite`, changes the URL of one that exists."""
        git = AsyncGitRunner(
            self._link, "remote_add", path, envs, user, cwd, timeout, request_timeout
        )
        exists = overwrite and await git.lookup(2, "remote", "get-url", *git.names(name))
        result = await git("remote", "set-url" if exists else "add", *git.names(name, url))
        return await git.contact("fetch", name) if fetch else result

    async def remote_get(
        self,
        path: str,
        name: str,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> str | None:
        """A remote's URL, or None if there is no such remote."""
        git = AsyncGitRunner(
            self._link, "remote_get", path, envs, user, cwd, timeout, request_timeout
        )
        return await git.lookup(2, "remote", "get-url", *git.names(name))

    async def set_config(
        self,
        key: str,
        value: str,
        scope: str = "global",
        path: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Sets a value. `scope` is "global", "system", or with a `path`, "local"."""
        git = AsyncGitRunner(
            self._link, "set_config", None, envs, user, cwd, timeout, request_timeout
        )
        return await git(*_config(git, scope, path), "--", *git.names(key), value)

    async def get_config(
        self,
        key: str,
        scope: str = "global",
        path: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> str | None:
        """A value in that scope, or None if it is not set."""
        git = AsyncGitRunner(
            self._link, "get_config", None, envs, user, cwd, timeout, request_timeout
        )
        return await git.lookup(1, *_config(git, scope, path), "--get", *git.names(key))

    async def configure_user(
        self,
        name: str,
        email: str,
        scope: str = "global",
        path: str | None = None,
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Sets who commits are by."""
        git = AsyncGitRunner(
            self._link, "configure_user", None, envs, user, cwd, timeout, request_timeout
        )
        if not (name and email):
            raise git.invalid("both a name and an email address are required")
        await git(*_config(git, scope, path), "--", "user.name", name)
        return await git(*_config(git, scope, path), "--", "user.email", email)

    async def dangerously_authenticate(
        self,
        username: str,
        password: str,
        host: str = "github.com",
        protocol: str = "https",
        envs: Envs = None,
        user: str | None = None,
        cwd: str | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> CommandResult:
        """Stores a host's credentials on the sandbox's disk, where its code can read them."""
        git = AsyncGitRunner(
            self._link, "dangerously_authenticate", None, envs, user, cwd, timeout, request_timeout
        )
        git.check_credentials(f"{protocol}://{host}", username, password)
        await git("config", "--global", "credential.helper", "store")
        fields = f"protocol={protocol}\nhost={host}\nusername={username}\npassword={password}\n\n"
        return await git("credential", "approve", stdin=fields)
