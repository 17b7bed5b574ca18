// Package datadir names everything in hutch's data folder. The names are part of the stored format.
package datadir

import (
	"fmt"
	"os"
	"path/filepath"
)

// Default is the data folder when neither --data nor HUTCH_DATA names one.
const Default = "/var/lib/hutch"

// Dir is the absolute path of a data folder. All of it must be on one file system, since its parts share files by
// hard links.
type Dir string

// At resolves path without touching the folder.
func At(path string) (Dir, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("resolve the data folder: %w", err)
	}
	return Dir(absolute), nil
}

// Create makes the folder, closed to other users, if it is missing.
func (d Dir) Create() error { return os.MkdirAll(string(d), 0o700) }

// AdminToken is the file that holds the first token.
func (d Dir) AdminToken() string { return d.join("admin-token") }

// Database is the SQLite file.
func (d Dir) Database() string { return d.join("hutch.db") }

// Pairing names the PostgreSQL database that has the records, if one has.
func (d Dir) Pairing() string { return d.join("database.json") }

// SecretsKey encrypts the secrets in the database.
func (d Dir) SecretsKey() string { return d.join("secrets.key") }

// GatewayAuthority is the certificate that guests trust, with its key.
func (d Dir) GatewayAuthority() string { return d.join("gateway-ca.pem") }

// Socket is where the server listens for local clients.
func (d Dir) Socket() string { return d.join("hutch.sock") }

// ServerLock is held by the one server that uses the folder.
func (d Dir) ServerLock() string { return d.join("server.lock") }

// ConsolePort has the one that the console last took by itself.
func (d Dir) ConsolePort() string { return d.join("console.port") }

// ServerURL has the address of the API, while `hutch serve` runs.
func (d Dir) ServerURL() string { return d.join("server.url") }

// ServerLog receives the log of a server that the CLI started.
func (d Dir) ServerLog() string { return d.join("server.log") }

// SetupLock is held by a running `hutch setup`.
func (d Dir) SetupLock() string { return d.join("setup.lock") }

// SetupRecord says what `hutch setup` built, and from which packages.
func (d Dir) SetupRecord() string { return d.join("setup.json") }

// InterpreterRecord is SetupRecord for `hutch setup code-interpreter`.
func (d Dir) InterpreterRecord() string { return d.join("setup-code-interpreter.json") }

// Firecracker is the program that `hutch setup firecracker` installs.
func (d Dir) Firecracker() string { return d.join("bin/firecracker") }

// Kernels holds guest kernels and their modules.
func (d Dir) Kernels() string { return d.join("kernels") }

// Templates holds templates, their layers and their root images.
func (d Dir) Templates() string { return d.join("templates") }

// Runtimes holds a copy of each runtime that a sandbox may need.
func (d Dir) Runtimes() string { return d.join("runtimes") }

// Probes holds probe guests while they run, and their remembered results.
func (d Dir) Probes() string { return d.join("probes") }

// BootSnapshots holds the cache of booted templates.
func (d Dir) BootSnapshots() string { return d.join("boot") }

// Sandboxes holds one folder for each sandbox.
func (d Dir) Sandboxes() string { return d.join("sandboxes") }

// Snapshots holds one folder for each of users' snapshots.
func (d Dir) Snapshots() string { return d.join("snapshots") }

// Volumes holds one image for each volume.
func (d Dir) Volumes() string { return d.join("volumes") }

// Spares holds the machines that wait in warm pools.
func (d Dir) Spares() string { return d.join("spares") }

// Unclaimed holds the sandboxes, snapshots and volumes that the database does not know.
func (d Dir) Unclaimed() string { return d.join("unclaimed") }

// NodeIdentity has the key and the certificate of a folder that is a cluster's node.
func (d Dir) NodeIdentity() string { return d.join("node.json") }

// Cache holds what a node has fetched from the bucket.
func (d Dir) Cache() string { return d.join("cache") }

// ReplicaTemplates holds a replica's copies of its cluster's templates.
func (d Dir) ReplicaTemplates() string { return d.join("replica-templates") }

// BackupStage is a copy of the folder, laid out like it, while a backup is written.
func (d Dir) BackupStage() Dir { return Dir(d.join("backing-up")) }

// RestoreMarker exists until `hutch restore` has filled the folder, and verified all of it.
func (d Dir) RestoreMarker() string { return d.join("restoring") }

func (d Dir) join(name string) string { return filepath.Join(string(d), name) }
