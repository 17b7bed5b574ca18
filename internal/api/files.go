package api

import (
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	filesPath   = sandboxPath + "/files"
	octetStream = "application/octet-stream"
)

var fileRoutes = slices.Concat(fileVerbRoutes, transferRoutes, fileWatchRoutes)

var fileVerbRoutes = []route{
	fileVerb("stat", "statFile", "Describe a file, and a symbolic link rather than its target.", apiv1.ScopeFilesRead, 0, statFile),
	fileVerb("list", "listFiles", "List a directory.", apiv1.ScopeFilesRead, 0, listFiles),
	fileVerb("read", "readFile", "Read a part of a file.", apiv1.ScopeFilesRead, 0, readFile).answering(octetStream),
	fileVerb("write", "writeFile", "Replace a file, or add to its end.", apiv1.ScopeFilesWrite, keyed|bulky, writeFile),
	fileVerb("write_batch", "writeFiles", "Write several files.", apiv1.ScopeFilesWrite, keyed|bulky, writeFiles),
	fileVerb("mkdir", "makeDirectory", "Make a directory.", apiv1.ScopeFilesWrite, 0, makeDirectory),
	fileVerb("remove", "removeFile", "Remove a file or a directory.", apiv1.ScopeFilesWrite, 0, removeFile),
	fileVerb("rename", "renameFile", "Move a file or a directory.", apiv1.ScopeFilesWrite, keyed, renameFile),
}

func fileVerb[Request, Response any](
	verb, operationID, summary string, scope apiv1.Scope, traits trait, handle func(*call, Request) (Response, error),
) route {
	return manage(http.MethodPost, filesPath+":"+verb, operationID, summary, scope, traits, http.StatusOK, handle)
}

func (c *call) place(access apiv1.FileAccess) control.Place {
	return control.Place{Sandbox: c.parameters["sandbox_id"], Volume: c.parameters["volume"], User: access.User, Dir: access.Cwd}
}

func presentFile(info wire.FileInfo) apiv1.FileInfo {
	return apiv1.FileInfo{
		Path: info.Path, Name: path.Base(info.Path), FileType: apiv1.FileType(info.Type), SizeBytes: info.SizeBytes,
		Mode: int(info.Mode), ModifiedAt: new(time.Unix(0, info.ModifiedUnixNano).UTC()), OwnerUID: info.UID, OwnerGID: info.GID,
		SymlinkTarget: orNull(info.Target), LinkCount: orNull(info.Links),
	}
}

func statFile(c *call, r apiv1.FileRequest) (apiv1.StatFileResponse, error) {
	info, err := c.Control.StatFile(c.ctx, c.place(r.FileAccess), r.Path)
	return apiv1.StatFileResponse{Entry: presentFile(info)}, err
}

func listFiles(c *call, r apiv1.ListFilesRequest) (apiv1.ListFilesResponse, error) {
	entries, truncated, err := c.Control.ListFiles(c.ctx, c.place(r.FileAccess), r.Path, r.Depth)
	shown := apiv1.ListFilesResponse{Entries: make([]apiv1.FileInfo, len(entries)), Truncated: truncated}
	for i, entry := range entries {
		shown.Entries[i] = presentFile(entry)
	}
	return shown, err
}

func readFile(c *call, r apiv1.ReadFileRequest) ([]byte, error) {
	content, err := c.Control.ReadFile(c.ctx, c.place(r.FileAccess), r.Path, r.Offset, r.Length)
	if err != nil {
		return nil, err
	}
	c.w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	_, err = c.beginRaw(http.StatusOK, octetStream).Write(content)
	return nil, c.endRaw(err)
}

func fileWrite(w apiv1.FileWrite) control.FileWrite {
	return control.FileWrite{File: control.File{Path: w.Path, Content: w.Data, Mode: w.Mode}, Append: w.Append}
}

func writeFile(c *call, r apiv1.WriteFileRequest) (apiv1.WriteFileResponse, error) {
	err := c.Control.WriteFile(c.ctx, c.key(), c.place(r.FileAccess), fileWrite(r.FileWrite), r.Parents)
	return apiv1.WriteFileResponse{BytesWritten: int64(len(r.Data))}, err
}

func writeFiles(c *call, r apiv1.WriteFilesRequest) (apiv1.WriteFilesResponse, error) {
	if r.Entries == nil {
		return apiv1.WriteFilesResponse{}, errs.Field("entries", "is required")
	}
	writes := make([]control.FileWrite, len(r.Entries))
	for i, entry := range r.Entries {
		writes[i] = fileWrite(entry)
	}
	return apiv1.WriteFilesResponse{FilesWritten: len(writes)}, c.Control.WriteFiles(c.ctx, c.key(), c.place(r.FileAccess), writes, r.Parents)
}

func makeDirectory(c *call, r apiv1.MakeDirectoryRequest) (apiv1.OK, error) {
	return apiv1.OK{OK: true}, c.Control.MakeDirectory(c.ctx, c.place(r.FileAccess), r.Path, r.Parents == nil || *r.Parents)
}

func removeFile(c *call, r apiv1.RemoveFileRequest) (apiv1.OK, error) {
	return apiv1.OK{OK: true}, c.Control.RemoveFile(c.ctx, c.place(r.FileAccess), r.Path, r.Recursive)
}

func renameFile(c *call, r apiv1.RenameFileRequest) (apiv1.OK, error) {
	return apiv1.OK{OK: true}, c.Control.RenameFile(c.ctx, c.key(), c.place(r.FileAccess), r.OldPath, r.NewPath)
}
