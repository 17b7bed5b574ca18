package e2e

import (
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
	"github.com/hutch-sandbox/hutch/internal/testhost/tests3"
)

// configureUnits takes the folder of the database's socket, the database's and the bucket's URLs, its credentials, and a data folder.
const configureUnits = `mkdir /run/database /run/state
	chmod 711 "$1"; mount --bind "$1" /run/database
	cp -a /var/lib/dpkg /run/state; mount --bind /run/state /var/lib
	mkdir /var/lib/hutch-replica; tar -C "$5" --exclude images -c templates | tar -C /var/lib/hutch-replica -x
	mkdir /run/units/hutch-.service.d; printf '[Service]\nStandardOutput=append:/run/hutch.log\n' >/run/units/hutch-.service.d/log.conf; systemctl daemon-reload
	[ -e /dev/ptmx ] || ln -s pts/ptmx /dev/ptmx # for PrivateDevices
	systemd-sysusers hutch.conf
	cd /etc/hutch
	cp "$4" s3-credentials
	for file in secrets.key admin-token; do od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >$file; done
	cat >replica.toml <<-END
		database = "$2"
		blobs = "$3"
		blobs_credentials = "s3-credentials"
		secrets_key = "secrets.key"
		admin_token_file = "admin-token"
		listen = "127.0.0.1:18080"
		cluster_listen = "127.0.0.1:17443"
		default_registry = "127.0.0.1:1"
	END
	chgrp hutch *; chmod 640 *
	cat >hutch.toml <<-END
		data = "$5"
		join = ["127.0.0.1:17443"]
		join_token_file = "join-token"
		runtime = "gvisor"
		jail_users = "1901001000-1901001999"
	END`

func TestRestartingAClustersUnitsEndsNoSandbox(t *testing.T) {
	testhost.Require(t)
	if !*withSystemd || !fsutil.Exists("/sys/fs/cgroup/systemd/tasks") {
		t.Skip("NOT TESTED: a cluster's units under a real systemd. That takes the flag -systemd, and version 1 of cgroups")
	}
	data, system, database, s3 := testhost.Data(t), testhost.NewSystem(t), testpg.Start(t), tests3.Start(t)
	system.Install(t, testhost.Deb(t))
	equal(t, "what systemd finds amiss", system.Run(t, "systemd-analyze verify /usr/lib/systemd/system/hutch-*.service 2>&1"), "")
	// S3 is in the tests' own network.
	run := startSystemd(t, system, strings.Replace(bootSystemd, " --net", "", 1))
	run(configureUnits, database.Dir, strings.Replace(database.URL(), database.Dir, "/run/database", 1), s3.URL("units"), s3.Credentials, string(data))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(run("systemctl status 'hutch-*' || :; tail -n 20 /run/hutch.log"))
		}
	})
	hutch := func(script string, args ...string) string {
		return run(`export HUTCH_URL=http://127.0.0.1:18080 HUTCH_TOKEN=$(cat /etc/hutch/admin-token); `+script, args...)
	}
	hutch("systemctl start hutch-replica; hutch node token >/etc/hutch/join-token; systemctl start hutch-node; rm /etc/hutch/join-token")
	equal(t, "the replica's user", run("stat -c %U /proc/$(systemctl show -P MainPID hutch-replica)"), "hutch")
	id := hutch("hutch create")
	hutch(`hutch exec -d --user root "$1" -- sh -c "$2"`, id, counting)
	for _, step := range []string{"systemctl restart hutch-node", "systemctl restart hutch-replica"} {
		run(step)
		count := func() int { return len(hutch(`hutch exec "$1" -- cat /log || :`, id)) }
		eventually(t, "an answer after "+step, func() bool { return count() > 0 })
		before := count()
		eventually(t, "counting after "+step, func() bool { return count() > before })
	}
	hutch(`hutch rm "$1"; systemctl stop hutch-node hutch-replica`, id)
	equal(t, "how they stopped", run("systemctl show -P Result hutch-node hutch-replica | xargs"), "success success")
}
