package wire

// FilesRequest qualifies a call on files.
type FilesRequest struct{}

// FilesReply answers one.
type FilesReply struct{}
