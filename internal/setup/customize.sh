# Turns a fresh root file system, $1, into the template "base". A change here changes what old records rebuild to.
set -eu
umask 022
root=$1

inside() {
	env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin SOURCE_DATE_EPOCH="$SOURCE_DATE_EPOCH" chroot "$root" "$@"
}

inside useradd --uid 1000 --user-group --create-home --shell /bin/bash user
# ~/.profile puts this folder, where pip installs programs, on PATH only if it exists at login.
inside install -d -o user -g user /home/user/.local /home/user/.local/bin
# Ubuntu prints a hint about sudo at each login unless this file exists.
inside install -m 644 -o user -g user /dev/null /home/user/.hushlogin
printf 'Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n' >"$root/etc/sudoers.d/user"
chmod 440 "$root/etc/sudoers.d/user"

# A sandbox is disposable, so there is no system Python to protect. The setting outlasts an upgrade of Python, which
# brings the marker back; other installers heed only the marker.
rm -f "$root"/usr/lib/python3*/EXTERNALLY-MANAGED
cat >"$root/etc/pip.conf" <<END
[global]
break-system-packages = true
disable-pip-version-check = true
END

# Debian 12's libcurl, 7.88, repeats a piece of an HTTP/2 upload when the socket is full, which corrupts a push.
printf '[http]\n\tversion = HTTP/1.1\n' >>"$root/etc/gitconfig"

# Under SOURCE_DATE_EPOCH, Python writes .pyc files that make every import read and hash the source. Give them the
# header that needs only a stat, with the time that the source will have in the tar.
inside python3 -B - <<'END'
import importlib.util, os, pathlib, py_compile, struct

epoch = int(os.environ["SOURCE_DATE_EPOCH"])
for source in sorted(pathlib.Path("/usr/lib").glob("python3*/**/*.py")):
    cached = importlib.util.cache_from_source(source)
    if os.path.exists(cached) or source.exists() and py_compile.compile(str(source), quiet=2):
        status = source.stat()
        with open(cached, "r+b") as file:
            file.seek(4)
            file.write(struct.pack("<III", 0, min(int(status.st_mtime), epoch), status.st_size))
END

inside dpkg-query --show --showformat '${Package} ${Version}\n' >"$WORK/installed"

# Nothing of the host may stay: its proxies, credentials, names or identity.
cd "$root"
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/apt/preferences etc/apt/sources.list etc/apt/sources.list.d/* \
	etc/hostname etc/hosts etc/resolv.conf etc/machine-id var/lib/dbus/machine-id var/cache/debconf/*-old
cat "$WORK/guest.list" >etc/apt/sources.list
# The agent mounts its own files over these.
touch etc/hostname etc/hosts etc/resolv.conf
