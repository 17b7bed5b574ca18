package control

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// The limits of uploads. docs/e2b-templates.md lists them.
const (
	maxUploadBytes    = 8 << 30
	maxUploadKeyBytes = 128
	uploadLifetime    = 24 * time.Hour // from the last use
	ticketLifetime    = time.Hour

	// These are for one project.
	maxUploads      = 4096
	maxUploadsBytes = 32 << 30
	maxTickets      = 4096

	uploadFolderName = "uploads"
)

// uploadState's zero value is ready. mu also guards the removal of uploads.
type uploadState struct {
	mu       sync.Mutex
	tickets  map[string]uploadTicket // by the hash of the secret
	arriving map[*uploadTicket]int64 // the bytes that each has announced
}

// uploadTicket allows one upload, on the authority of the token that asked for it.
type uploadTicket struct {
	project, tokenID, secretHash string
	name, file                   string
	issuedAt                     time.Time
}

// uploadFile depends on the template's name too. A key is only its sender's word, and a token that is bound to one name must
// neither read nor replace the files of another.
func (c *Control) uploadFile(project, name, key string) string {
	return filepath.Join(c.buildFolder(project), uploadFolderName, hash(name+"/"+key))
}

// OfferUpload says whether the builds of a name have a tar under a key, and returns the ticket with which to send one anyway.
func (c *Control) OfferUpload(ctx context.Context, name, key string) (present bool, ticket string, err error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err := firstError(err, checkBareName(name), checkText("hash", key, maxUploadKeyBytes)); err != nil {
		return false, "", err
	} else if err := firstError(who.mayCreate(), who.mayChangeTemplate(name)); err != nil {
		return false, "", err
	}
	ticket, file := rand.Text(), c.uploadFile(who.project.ID, name, key)
	uploads := &c.builds.uploads
	uploads.mu.Lock()
	defer uploads.mu.Unlock()
	uploads.issue(ticket, uploadTicket{who.project.ID, who.token.ID, who.visit.secretHash, name, file, time.Now()})
	return markUsed(file) == nil, ticket, nil
}

func markUsed(file string) error { return os.Chtimes(file, time.Time{}, time.Now()) }

// issue drops a project's oldest ticket rather than refuse a new one, since most are for files that are there, and never used.
func (s *uploadState) issue(secret string, ticket uploadTicket) {
	if s.tickets == nil {
		s.tickets, s.arriving = map[string]uploadTicket{}, map[*uploadTicket]int64{}
	}
	maps.DeleteFunc(s.tickets, func(_ string, t uploadTicket) bool { return time.Since(t.issuedAt) > ticketLifetime })
	count, oldest := 0, ""
	for key, t := range s.tickets {
		if t.project != ticket.project {
			continue
		} else if count++; oldest == "" || t.issuedAt.Before(s.tickets[oldest].issuedAt) {
			oldest = key
		}
	}
	if count >= maxTickets {
		delete(s.tickets, oldest)
	}
	s.tickets[hash(secret)] = ticket
}

func (s *uploadState) redeem(secret string) (uploadTicket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ticket, known := s.tickets[hash(secret)]
	if delete(s.tickets, hash(secret)); !known || time.Since(ticket.issuedAt) > ticketLifetime {
		return uploadTicket{}, errs.New(errs.Unauthorized, "the upload's address is not known: each serves once, within an hour, so ask for another")
	}
	return ticket, nil
}

// ReceiveUpload takes a ticket in place of a token. It stores all of the body, which has the announced size, or nothing.
func (c *Control) ReceiveUpload(ctx context.Context, secret string, sizeBytes int64, body io.Reader) error {
	ticket, err := c.builds.uploads.redeem(secret)
	if err != nil && c.fleet != nil {
		err = firstError(c.fleet.Replica.AskNext(ctx), err)
	}
	defer func() { c.recordRefusal(ctx, ticket.project, ticket.tokenID, err) }()
	if err = c.limitGuesses(ctx, err); err != nil {
		return err
	}
	visiting, leave, err := c.beginVisit(ctx, &visit{project: ticket.project, tokenID: ticket.tokenID, secretHash: ticket.secretHash})
	if err != nil {
		return err
	}
	defer leave()
	if _, err = c.store.Project(visiting, ticket.project); err == nil {
		err = c.storeUpload(visiting, &ticket, sizeBytes, body)
	}
	c.record(visiting, "", "template.upload", err, details{"template": ticket.name, "bytes": decimal(sizeBytes)})
	return err
}

func (c *Control) storeUpload(ctx context.Context, ticket *uploadTicket, sizeBytes int64, body io.Reader) error {
	if sizeBytes < 0 {
		return errs.New(errs.Invalid, "an upload must state its length")
	} else if sizeBytes > maxUploadBytes {
		return errs.New(errs.TooLarge, "the upload has %d bytes, and the limit is %d GiB: copy the files in parts", sizeBytes, maxUploadBytes>>30)
	}
	release, err := c.builds.uploads.reserve(ticket, sizeBytes)
	if err != nil {
		return err
	}
	defer release()
	err = fsutil.WriteAtomic(ticket.file, 0o600, func(w io.Writer) error {
		const chunkBytes = 64 << 10 // between two looks at the token
		for left := sizeBytes; left > 0 && ctx.Err() == nil; left -= chunkBytes {
			_, err := io.CopyN(w, body, min(left, chunkBytes))
			if _, ours := errors.AsType[*fs.PathError](err); ours {
				return err
			} else if err != nil {
				return firstError(context.Cause(ctx), errs.New(errs.Invalid, "the upload broke off (%v): send it again", err))
			}
		}
		return context.Cause(ctx)
	})
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errs.New(errs.Exhausted, "the data folder's disk is full: free some space")
	}
	return err
}

// reserve makes room by removing the least recently used, but none that a job may still be waiting to use.
func (s *uploadState) reserve(ticket *uploadTicket, sizeBytes int64) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folder := filepath.Dir(ticket.file)
	stored := slices.DeleteFunc(filesByAge(folder), func(f fs.FileInfo) bool {
		return strings.HasPrefix(f.Name(), fsutil.TempPrefix) || f.Name() == filepath.Base(ticket.file)
	})
	count, total := 1+len(stored), sizeBytes
	for _, f := range stored {
		total += f.Size()
	}
	for other, announced := range s.arriving {
		if other.project == ticket.project {
			count, total = count+1, total+announced
		}
	}
	for ; count > maxUploads || total > maxUploadsBytes; stored = stored[1:] {
		if len(stored) == 0 || time.Since(stored[0].ModTime()) < maxJobWait {
			return nil, errs.New(errs.OverQuota, "the project's recent uploads are at the limit of %d files or %d GiB: try again later",
				maxUploads, maxUploadsBytes>>30)
		} else if err := os.Remove(filepath.Join(folder, stored[0].Name())); err != nil {
			return nil, err
		}
		count, total = count-1, total-stored[0].Size()
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	s.arriving[ticket] = sizeBytes
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.arriving, ticket)
	}, nil
}

// filesByAge lists a folder's, oldest first. One that is missing has none.
func filesByAge(folder string) (files []fs.FileInfo) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files
}

func (c *Control) openUpload(who *caller, name, key string) (io.ReadCloser, error) {
	file := c.uploadFile(who.project.ID, name, key)
	if err := markUsed(file); errors.Is(err, fs.ErrNotExist) {
		return nil, errs.New(errs.Invalid, "its files were not uploaded, or have expired: build again")
	}
	return os.Open(file)
}

// sweep removes every project's that have expired, and what an earlier server was receiving. The next one repeats what fails.
func (s *uploadState) sweep(root string, openedAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folders := []string{filepath.Join(root, uploadFolderName)}
	for _, project := range filesByAge(root) {
		folders = append(folders, filepath.Join(root, project.Name(), uploadFolderName))
	}
	for _, folder := range folders {
		for _, f := range filesByAge(folder) {
			abandoned := strings.HasPrefix(f.Name(), fsutil.TempPrefix) && f.ModTime().Before(openedAt)
			if abandoned || time.Since(f.ModTime()) > uploadLifetime {
				_ = os.Remove(filepath.Join(folder, f.Name()))
			}
		}
	}
}
