package wire

// ChangesRequest qualifies a call on the changes to a guest's root.
type ChangesRequest struct{}
