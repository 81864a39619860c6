package admin

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
)

// A place is where "perf dump" shows a counter.
type place struct{ section, name string }

// Ceph has a section for each worker, and tools add them up, so the messenger's
// totals go in the first.
const (
	cephWorker         = "AsyncMessenger::Worker-0"
	cephRDMAWorker     = "AsyncMessenger::RDMAWorker-0"
	cephRDMADispatcher = "AsyncMessenger::RDMADispatcher"
)

// cephPlaces moves the counters that Ceph also has to where Ceph has them.
var cephPlaces = map[place]place{
	{"messenger", "received_messages"}: {cephWorker, "msgr_recv_messages"},
	{"messenger", "sent_messages"}:     {cephWorker, "msgr_send_messages"},
	{"messenger", "received_bytes"}:    {cephWorker, "msgr_recv_bytes"},
	{"messenger", "sent_bytes"}:        {cephWorker, "msgr_send_bytes"},
	{"messenger", "conns"}:             {cephWorker, "msgr_active_connections"},
	{"messenger", "created_conns"}:     {cephWorker, "msgr_created_connections"},

	{"rdma-0", "sent_bytes"}:      {cephRDMAWorker, "tx_bytes"},
	{"rdma-0", "sends"}:           {cephRDMAWorker, "tx_chunks"},
	{"rdma-0", "received_bytes"}:  {cephRDMAWorker, "rx_bytes"},
	{"rdma-0", "received_chunks"}: {cephRDMAWorker, "rx_chunks"},
	{"rdma-0", "fins"}:            {cephRDMADispatcher, "rx_fin"},
	{"rdma-0", "sockets"}:         {cephRDMADispatcher, "active_queue_pair"},
}

func sectionOf(group counters.Group) string {
	section := group.Name
	for _, label := range group.Labels {
		section += "-" + label.Value
	}
	return section
}

func valueOf(c counters.Counter) uint64 { return c.Value }

// sections lays out the counters that pass the filter, each as show makes it.
func sections[T any](groups []counters.Group, filter place, show func(counters.Counter) T) map[string]map[string]T {
	all := map[string]map[string]T{}
	for _, group := range groups {
		section := sectionOf(group)
		for _, counter := range group.Counters {
			at := place{section, counter.Name}
			if ceph, ok := cephPlaces[at]; ok {
				at = ceph
			} else if counter.Kind == counters.KindNanoseconds {
				at.name += "_ns"
			}
			if filter.section != "" && filter.section != at.section || filter.name != "" && filter.name != at.name {
				continue
			}
			if all[at.section] == nil {
				all[at.section] = map[string]T{}
			}
			all[at.section][at.name] = show(counter)
		}
	}
	return all
}

func (m subject) perfDump(_ context.Context, args Args) (any, error) {
	filter := place{args["logger"], args["counter"]}
	dump := sections(counters.Read(m.Messenger), filter, valueOf)
	if len(dump) == 0 {
		return nil, numbered{fmt.Errorf("no counter matches section %q and name %q", filter.section, filter.name), syscall.ENOENT}
	}
	return dump, nil
}

// A schema describes a counter in Ceph's terms.
type schema struct {
	Type        int    `json:"type"`
	MetricType  string `json:"metric_type"`
	ValueType   string `json:"value_type"`
	Description string `json:"description"`
	Nick        string `json:"nick"`
	Priority    int    `json:"priority"`
	Units       string `json:"units"`
}

func schemaOf(c counters.Counter) schema {
	const typeInteger, typeRising, priorityUseful = 2, 8, 5
	s := schema{Type: typeInteger, MetricType: "gauge", ValueType: "integer", Description: c.Help, Priority: priorityUseful, Units: "none"}
	if c.Kind == counters.KindTotal {
		s.Type, s.MetricType = typeInteger|typeRising, "counter"
	}
	if strings.HasSuffix(c.Name, "_bytes") {
		s.Units = "bytes"
	}
	return s
}

func (m subject) perfSchema(context.Context, Args) (any, error) {
	return sections(counters.Read(m.Messenger), place{}, schemaOf), nil
}
