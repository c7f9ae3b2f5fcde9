package access

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-store/tarn/internal/policy"
)

const (
	existingTag  = "s3:existingobjecttag/"
	requestedTag = "s3:requestobjecttag/"
)

// evaluate takes a nil policy, one that did not parse, for a Deny of everything.
// Such a one can come from a peer that runs a newer version.
func evaluate(p *policy.Policy, q *Query) policy.Decision {
	if p == nil {
		return policy.Deny
	}
	resource := q.bucketName()
	if policy.IsObjectAction(q.Action) {
		resource += "/" + q.Key
	} else if q.Action == "s3:ListAllMyBuckets" {
		resource = "*"
	}
	// The copy escapes in place of q, so only a query that meets a policy allocates.
	escaping := *q
	return p.Evaluate(&policy.Request{Account: q.Caller.Account(), Action: q.Action, Resource: resource, Values: escaping.values})
}

// values returns those of a condition key. What the server knows by itself is
// never taken from the request.
func (q *Query) values(key string) []string {
	actor := q.Caller.GetActor()
	switch key {
	case "aws:username", "aws:userid", "aws:principalaccount", "aws:principalarn", "aws:principaltype":
		return unlessEmpty(describeCaller(key, actor.GetAccount()))
	case "aws:resourceaccount", "s3:resourceaccount":
		return unlessEmpty(q.Bucket.GetOwner())
	case "aws:sourceip":
		return unlessEmpty(actor.GetSourceIp())
	case "aws:useragent":
		return unlessEmpty(string(actor.GetUserAgent()))
	case "aws:securetransport":
		return []string{strconv.FormatBool(q.Caller.GetSecure())}
	case "aws:currenttime":
		return []string{q.Now.UTC().Format(time.RFC3339)}
	case "aws:epochtime":
		return []string{strconv.FormatInt(q.Now.Unix(), 10)}
	case "s3:versionid":
		return unlessEmpty(q.VersionID)
	case "s3:requestobjecttagkeys":
		return q.requestedTagKeys()
	case "s3:object-lock-remaining-retention-days":
		return q.retentionDays()
	case "s3:prefix":
		if q.Action == "s3:ListBucket" && q.Key != "" {
			return []string{q.Key}
		}
	}
	if name, ok := strings.CutPrefix(key, existingTag); ok {
		return q.existingTag(name)
	}
	return q.requested(key)
}

func describeCaller(key, account string) string {
	if account == "" {
		switch key {
		case "aws:userid", "aws:principalaccount":
			return policy.Anonymous
		case "aws:principaltype":
			return "Anonymous"
		}
		return ""
	}
	switch key {
	case "aws:principalarn":
		return "arn:aws:iam::" + account + ":root"
	case "aws:principaltype":
		return "Account"
	}
	return account
}

func (q *Query) requested(key string) (values []string) {
	for _, c := range q.Caller.GetConditions() {
		if c.Name == key {
			values = append(values, string(c.Value))
		}
	}
	return values
}

func (q *Query) requestedTagKeys() (keys []string) {
	for _, c := range q.Caller.GetConditions() {
		if key, ok := strings.CutPrefix(c.Name, requestedTag); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func (q *Query) existingTag(name string) []string {
	for _, tag := range q.Object.GetTags().GetTags() {
		if tag.Key == name {
			return []string{tag.Value}
		}
	}
	return nil
}

// retentionDays rounds up, so that a cap of n days is not passed by a few hours.
func (q *Query) retentionDays() (days []string) {
	const day = 24 * 60 * 60
	for _, text := range q.requested("s3:object-lock-retain-until-date") {
		if until, err := time.Parse(time.RFC3339, text); err == nil {
			days = append(days, strconv.Itoa(int(math.Ceil(float64(until.Unix()-q.Now.Unix())/day))))
		}
	}
	return days
}

func unlessEmpty(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}
