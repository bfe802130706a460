package scheduler

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"
)

// key is a sequence of values in bytes. Each has its length before it, so two keys are equal only if their values are.
type key []byte

func (k key) number(n uint32) key { return k.wide(uint64(n)) }

func (k key) wide(n uint64) key { return binary.AppendUvarint(k, n) }

func (k key) count(n int) key { return k.number(uint32(n)) }

func (k key) flags(flags ...bool) key {
	for _, set := range flags {
		k = strconv.AppendBool(k, set)
	}
	return k
}

func (k key) text(texts ...string) key {
	for _, text := range texts {
		k = append(k.count(len(text)), text...)
	}
	return k
}

func (k key) labels(labels map[string]string) key {
	k = k.count(len(labels))
	if len(labels) > 0 {
		for _, name := range slices.Sorted(maps.Keys(labels)) {
			k = k.text(name, labels[name])
		}
	}
	return k
}

// message adds a whole message. A nil message differs from an empty one.
func (k key) message(m proto.Message) key {
	if !m.ProtoReflect().IsValid() {
		return k.flags(false)
	}
	k, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(k.flags(true).count(proto.Size(m)), m) // it was decoded, so it encodes
	return k
}
