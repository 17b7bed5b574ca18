// Package apiv1 is the JSON of hutch's HTTP API, which the server and the Go client share.
//
// The OpenAPI document is made from these types. A field is required unless its tag lets it be omitted; a pointer may be
// null; and the tag "doc" is its description. Later releases add fields and values, so expect ones that you do not know.
package apiv1

// Page is a part of a collection. Pass NextCursor as the query's cursor to get the next.
type Page[T any] struct {
	Data       []T     `json:"data"`
	NextCursor *string `json:"next_cursor"`
}

// OK acknowledges a call that has no result.
type OK struct {
	OK bool `json:"ok"`
}
