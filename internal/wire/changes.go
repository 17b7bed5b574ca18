package wire

// The calls of a build. While the agent works on all but the last it sends heartbeats.
const (
	OpMarkRoot   Op = "mark_root"   // notes the state of the root; then KindEnd
	OpMarkImage  Op = "mark_image"  // likewise, but as the template has it
	OpChanges    Op = "changes"     // then data from the guest: a layer of what changed since the mark, which moves on
	OpApplyLayer Op = "apply_layer" // then data from the host, and a second Reply
)

// WhiteoutPrefix starts the name of a layer's entry that deletes the file with the rest of that name.
const WhiteoutPrefix = ".wh."

// ChangesRequest qualifies a call on the changes to a guest's root.
type ChangesRequest struct{}
