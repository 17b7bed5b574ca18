package apiv1

// Event is the data of one server-sent event, or one message on a WebSocket. Type says which other fields it has.
type Event struct {
	Type EventType `json:"type"`

	Command         *Command `json:"command,omitempty"`          // EventCommand
	SessionID       string   `json:"session_id,omitempty"`       // EventAttached
	RouteGeneration int      `json:"route_generation,omitempty"` // EventAttached, EventReconnecting, EventReconnected
	CurrentNodeID   string   `json:"current_node_id,omitempty"`  // EventAttached, EventReconnected
	Binary          bool     `json:"binary,omitempty"`           // EventAttached: the WebSocket takes input in binary messages
	ProcessID       string   `json:"process_id,omitempty"`       // EventStarted, EventExited
	PID             *uint32  `json:"pid,omitempty"`              // EventStarted
	Seq             *uint64  `json:"seq,omitempty"`              // EventStdout, EventStderr, EventResync, and the acknowledgements
	Data            []byte   `json:"data_base64,omitempty"`      // EventStdout, EventStderr
	Reason          string   `json:"reason,omitempty"`           // EventResync, EventReconnecting, EventClosed

	*Exit        // EventExited
	*StreamError // EventError
}

// EventType is also the name of the server-sent event.
type EventType string

// The types of event. A stream that ends without EventExited says nothing of how the command ended.
const (
	EventCommand         EventType = "command" // first, in a stream that answers the command's creation
	EventAttached        EventType = "attached"
	EventStarted         EventType = "process_started"
	EventStdout          EventType = "stdout"
	EventStderr          EventType = "stderr"
	EventResync          EventType = "resync_required" // the output does not go on from where it was asked to
	EventReconnecting    EventType = "backend_reconnecting"
	EventReconnected     EventType = "backend_reconnected"
	EventInputAccepted   EventType = "input_accepted" // the guest has a FrameInput
	EventControlAccepted EventType = "control_accepted"
	EventExited          EventType = "process_exited"
	EventError           EventType = "error"
	EventClosed          EventType = "closed"
)

// Values lists the types.
func (EventType) Values() []EventType {
	return []EventType{
		EventCommand, EventAttached, EventStarted, EventStdout, EventStderr, EventResync, EventReconnecting,
		EventReconnected, EventInputAccepted, EventControlAccepted, EventExited, EventError, EventClosed,
	}
}
