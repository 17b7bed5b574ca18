package server

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/backup"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/version"
)

const (
	// backupPath is served on the data folder's socket alone, since a backup has the keys, which no token is to reach.
	backupPath = "/local/backup"
	// failureTrailer says why a backup that had begun is not whole.
	failureTrailer  = "Hutch-Failure"
	maxFailureBytes = 4096
)

// FetchBackup copies a backup of the server that a client of a data folder's socket reaches, and verifies that on its way.
func FetchBackup(ctx context.Context, local *http.Client, token string, to io.Writer) (_ backup.Manifest, err error) {
	defer func() {
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
			err = errors.New("the server ended before the backup was whole: make it again")
		}
	}()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://local"+backupPath, nil) // all constants
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := local.Do(request)
	if err != nil {
		return backup.Manifest{}, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return backup.Manifest{}, errors.New("the server is an earlier hutch, which makes no backups: restart it")
	} else if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxFailureBytes))
		return backup.Manifest{}, errors.New(strings.TrimSpace(string(text)))
	}
	manifest, err := backup.Check(io.TeeReader(response.Body, to))
	if failure := response.Trailer.Get(failureTrailer); failure != "" {
		err = errors.New(failure)
	}
	return manifest, err
}

func (s *server) withBackup(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || r.URL.Path != backupPath {
			next.ServeHTTP(w, r)
			return
		} else if s.replica != nil {
			http.Error(w, control.ErrNoBackup.Error(), http.StatusInternalServerError)
			return
		}
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		ctx, leave, err := s.control.Enter(control.WithOrigin(r.Context(), control.Origin{Call: "backup"}), token, "")
		begun := false
		if err == nil {
			begun, err = s.sendBackup(ctx, w)
			leave(err)
		}
		if err != nil && begun {
			w.Header().Set(http.TrailerPrefix+failureTrailer, err.Error())
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

func (s *server) sendBackup(ctx context.Context, w http.ResponseWriter) (begun bool, err error) {
	data := s.Runtimes.Data
	stage := data.BackupStage()
	if err := os.Mkdir(string(stage), 0o700); errors.Is(err, fs.ErrExist) {
		return false, errs.New(errs.Conflict, "another backup is under way")
	} else if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(string(stage))) }()
	staged, err := s.control.BackUp(ctx, stage)
	if err != nil {
		return false, err
	}
	manifest := backup.Manifest{
		TakenAt: staged.TakenAt, MadeBy: version.Current(), Formats: backup.Formats(),
		Sandboxes: staged.Sandboxes, Snapshots: staged.Snapshots, Volumes: staged.Volumes, Live: staged.Live, Missing: staged.Missing,
	}
	if s.SecretsKey != data.SecretsKey() {
		manifest.SecretsKey = s.SecretsKey
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := http.NewResponseController(w).Flush(); err != nil {
		return true, err
	}
	return true, backup.Write(w, string(stage), manifest)
}
