package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func TestALogHasTheLinesHoweverTheyArrive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(rapid.StringMatching(`[a-zé ]{1,9}`)).Draw(t, "lines")
		var log buildLog
		for rest := []byte(strings.Join(want, "\r\n")); len(rest) > 0; {
			taken := rapid.IntRange(1, len(rest)).Draw(t, "bytes")
			log.report(build.Event{Kind: build.EventOutput, Data: rest[:taken]})
			rest = rest[taken:]
		}
		log.add(LogInfo, "end")
		if !slices.EqualFunc(log.soFar(), append(want, "end"), func(line BuildLogLine, text string) bool { return line.Text == text }) {
			t.Fatalf("the log is %v", log.soFar())
		}
	})
}

func TestALogIsBounded(t *testing.T) {
	for _, flood := range []string{"x", "x\n"} {
		var log buildLog
		log.report(build.Event{Kind: build.EventOutput, Data: []byte(strings.Repeat(flood, 2*maxLogBytes))})
		log.add(LogError, "the reason")
		lines, total := log.soFar(), 0
		for _, line := range lines[:len(lines)-2] {
			total += logLineOverhead + len(line.Text)
		}
		if last := lines[len(lines)-2:]; total > maxLogBytes || last[0].Level != LogWarn || last[1].Text != "the reason" {
			t.Errorf("%q gave %d bytes, and then %v", flood, total, last)
		}
	}
}

func TestUploadsAreBounded(t *testing.T) {
	var uploads uploadState
	folder := t.TempDir()
	reserve := func(name string, sizeBytes int64) error {
		_, err := uploads.reserve(&uploadTicket{project: "p", file: filepath.Join(folder, name)}, sizeBytes)
		return err
	}
	for i := range maxTickets + 1 {
		uploads.issue(fmt.Sprint(i), uploadTicket{project: "p", issuedAt: time.Now().Add(time.Duration(i))})
	}
	_, err := uploads.redeem("1")
	check(t, err)
	for _, secret := range []string{"0", "1"} {
		if _, err := uploads.redeem(secret); !errors.Is(err, errs.Unauthorized) {
			t.Errorf("the ticket %s gave %v", secret, err)
		}
	}

	for name, age := range map[string]time.Duration{"old": 2 * maxJobWait, "recent": time.Minute} {
		check(t, fsutil.CreateSparse(filepath.Join(folder, name), maxUploadsBytes/2))
		check(t, os.Chtimes(filepath.Join(folder, name), time.Time{}, time.Now().Add(-age)))
	}
	check(t, reserve("arriving", maxUploadsBytes/2))
	if err := reserve("another", 1); !errors.Is(err, errs.OverQuota) {
		t.Errorf("an upload past the limit gave %v", err)
	}
	if left := filesByAge(folder); len(left) != 1 || left[0].Name() != "recent" {
		t.Errorf("the files are %v", left)
	}
}

func TestUploadsExpire(t *testing.T) {
	root, expired := t.TempDir(), uploadLifetime+time.Minute
	files := []struct {
		name string
		age  time.Duration
		kept bool
	}{
		{"uploads/old", expired, false}, {"prj_1/uploads/old", expired, false}, {"prj_1/uploads/used", time.Hour, true}, {"cache/step", expired, true},
		{"uploads/" + fsutil.TempPrefix + "abandoned", time.Hour, false}, {"uploads/" + fsutil.TempPrefix + "arriving", 0, true},
	}
	for _, f := range files {
		file := filepath.Join(root, f.name)
		check(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600), os.Chtimes(file, time.Time{}, time.Now().Add(-f.age))))
	}
	new(uploadState).sweep(root, time.Now().Add(-time.Minute))
	for _, f := range files {
		if fsutil.Exists(filepath.Join(root, f.name)) != f.kept {
			t.Errorf("%s should be kept: %t", f.name, f.kept)
		}
	}
}
