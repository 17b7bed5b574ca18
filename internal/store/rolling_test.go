package store

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestAReplicaWorksOnTheNextReleasesDatabaseUnlessThatForbidsIt(t *testing.T) {
	url, log := testpg.Start(t).URL(), slog.New(slog.DiscardHandler)
	running, err := Share(t.Context(), url, log)
	if err != nil {
		t.Fatal(err)
	}
	defer running.Close()
	use := func(s *Store, name string) {
		t.Helper()
		err := s.AddProject(t.Context(), Project{ID: name, Name: name})
		if _, readErr := s.Project(t.Context(), name); errors.Join(err, readErr) != nil {
			t.Fatalf("%s: %v, %v", name, err, readErr)
		}
	}
	use(running, "before")

	if err := testpg.Execute(url, `ALTER TABLE projects ADD COLUMN colour TEXT NOT NULL DEFAULT ''`,
		fmt.Sprintf(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (%d, TRUE)`, Format()+1)); err != nil {
		t.Fatal(err)
	}
	use(running, "meanwhile")
	restarted, err := Share(t.Context(), url, log)
	if err != nil {
		t.Fatal(err)
	}
	defer restarted.Close()
	use(restarted, "restarted")

	if err := testpg.Execute(url, fmt.Sprintf(`UPDATE compatibility SET oldest_version = %d`, Format()+1)); err != nil {
		t.Fatal(err)
	} else if _, err := Share(t.Context(), url, log); !errors.Is(err, errs.Precondition) {
		t.Errorf("a database that needs a later release gave %v", err)
	}
}
