package client

// Listener publishes events to Kafka, a webhook, NATS or a plugin.
type Listener struct {
	Name string `json:"name"`
	// URL says where to. In a reply it lacks its credentials.
	URL string `json:"url"`

	// With Buckets or AllBuckets a listener subscribes directly. Otherwise it
	// gets what the notification rules of buckets route to it.
	Buckets    []string `json:"buckets,omitempty"`
	AllBuckets bool     `json:"all_buckets,omitempty"`
	Prefix     string   `json:"prefix,omitempty"`
	Suffix     string   `json:"suffix,omitempty"`
	// Events has names such as "s3:ObjectCreated:*"; none means every object event.
	Events []string `json:"events,omitempty"`

	// Format is "aws" (the default), "aws-strict", "minio", "cloudevents" or "ledger".
	Format string `json:"format,omitempty"`
	// Batch is the most events sent together; zero leaves it to the sink.
	Batch       int  `json:"batch,omitempty"`
	ExactlyOnce bool `json:"exactly_once,omitempty"`
	// MaxBacklog is how many bytes of journal the listener may hold before it
	// loses them; zero is no limit.
	MaxBacklog int64 `json:"max_backlog,omitempty"`
	// Options are the sink's own settings. In a reply, secret ones are redacted.
	Options map[string]string `json:"options,omitempty"`
}

// ListenerUpdate changes the settings of a listener that are not nil.
type ListenerUpdate struct {
	URL *string `json:"url,omitempty"`
	// Naming buckets ends AllBuckets, and the reverse.
	Buckets     *[]string `json:"buckets,omitempty"`
	AllBuckets  *bool     `json:"all_buckets,omitempty"`
	Prefix      *string   `json:"prefix,omitempty"`
	Suffix      *string   `json:"suffix,omitempty"`
	Events      *[]string `json:"events,omitempty"`
	Format      *string   `json:"format,omitempty"`
	Batch       *int      `json:"batch,omitempty"`
	ExactlyOnce *bool     `json:"exactly_once,omitempty"`
	MaxBacklog  *int64    `json:"max_backlog,omitempty"`
	// Options are merged into those that are set. An empty value removes one.
	Options map[string]string `json:"options,omitempty"`
}
