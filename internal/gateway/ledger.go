package gateway

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"time"
)

// ledger is a file of records in slots of one size, each a line of JSON. It outlasts the server, but is never synced, and a
// record that cannot be written or read is skipped: losing one costs the guest a look-up at most.
type ledger[Record any] struct {
	path      string
	slotBytes int
}

func (l ledger[Record]) write(slot int, record Record) {
	text, err := json.Marshal(record)
	if err != nil || len(text) >= l.slotBytes {
		return
	}
	line := bytes.Repeat([]byte{' '}, l.slotBytes)
	copy(line, text)
	line[l.slotBytes-1] = '\n'
	if file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = file.WriteAt(line, int64(slot*l.slotBytes))
		_ = file.Close()
	}
}

// read has the zero value for a slot with no record.
func (l ledger[Record]) read() (records []Record) {
	text, _ := os.ReadFile(l.path)
	for line := range slices.Chunk(text, l.slotBytes) {
		var record Record
		if json.Unmarshal(line, &record) != nil {
			record = *new(Record)
		}
		records = append(records, record)
	}
	return records
}

type dated[Key comparable] interface {
	key() Key
	date() time.Time
}

// recent is a ledger of the records that changed last, one for each key.
type recent[Key comparable, Record dated[Key]] struct {
	ledger   ledger[Record]
	capacity int

	mu      sync.Mutex
	records []Record
	slots   map[Key]int // nil until the ledger has been read
}

// load needs r.mu.
func (r *recent[Key, Record]) load() {
	if r.slots == nil {
		r.records, r.slots = r.ledger.read(), map[Key]int{}
		for slot, record := range r.records {
			r.slots[record.key()] = slot
		}
	}
}

// update gives change the record with that key, or else the zero value.
func (r *recent[Key, Record]) update(key Key, change func(*Record)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	slot, found := r.slots[key]
	if !found {
		slot = r.vacate()
		r.slots[key] = slot
	}
	change(&r.records[slot])
	r.ledger.write(slot, r.records[slot])
}

func (r *recent[Key, Record]) vacate() (oldest int) {
	if len(r.records) < r.capacity {
		r.records = append(r.records, *new(Record))
		return len(r.records) - 1
	}
	for slot := range r.records {
		if r.records[slot].date().Before(r.records[oldest].date()) {
			oldest = slot
		}
	}
	delete(r.slots, r.records[oldest].key())
	r.records[oldest] = *new(Record)
	return oldest
}

func (r *recent[Key, Record]) filter(wanted func(*Record) bool) (found []Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	for slot := range r.records {
		if record := &r.records[slot]; wanted(record) && !(*record).date().IsZero() {
			found = append(found, *record)
		}
	}
	return found
}
