// Package shapekey encodes facts about a VM as bytes, so that the scheduler can tell which VMs are alike.
package shapekey

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"
)

// Key is a sequence of values in bytes. Each has its length before it, so two keys are equal only if their values are.
type Key []byte

// Number adds a number.
func (k Key) Number(n uint32) Key { return k.Wide(uint64(n)) }

// Wide adds a number of 64 bits.
func (k Key) Wide(n uint64) Key { return binary.AppendUvarint(k, n) }

// Count adds the length of what follows.
func (k Key) Count(n int) Key { return k.Number(uint32(n)) }

// Flags adds booleans.
func (k Key) Flags(flags ...bool) Key {
	for _, set := range flags {
		k = strconv.AppendBool(k, set)
	}
	return k
}

// Text adds strings.
func (k Key) Text(texts ...string) Key {
	for _, text := range texts {
		k = append(k.Count(len(text)), text...)
	}
	return k
}

// Labels adds a map, in the order of its keys.
func (k Key) Labels(labels map[string]string) Key {
	k = k.Count(len(labels))
	if len(labels) > 0 {
		for _, name := range slices.Sorted(maps.Keys(labels)) {
			k = k.Text(name, labels[name])
		}
	}
	return k
}

// Message adds a whole message. A nil message differs from an empty one.
func (k Key) Message(m proto.Message) Key {
	if !m.ProtoReflect().IsValid() {
		return k.Flags(false)
	}
	k, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(k.Flags(true).Count(proto.Size(m)), m) // it was decoded, so it encodes
	return k
}
