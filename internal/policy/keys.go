package policy

import "strings"

// conditionKey returns a key as Request.Values is asked for it, and whether
// Tarn knows it. A key is known only if the server sets it whenever AWS would.
func conditionKey(name string) (key string, known bool) {
	key, tag, hasTag := strings.Cut(name, "/")
	key = strings.ToLower(key)
	if hasTag {
		return key + "/" + tag, tag != "" && (key == "s3:existingobjecttag" || key == "s3:requestobjecttag")
	}
	switch key {
	case "aws:currenttime", "aws:epochtime", "aws:principalarn", "aws:referer", "aws:resourceaccount",
		"aws:securetransport", "aws:useragent",
		"s3:authtype", "s3:delimiter", "s3:if-match", "s3:if-none-match", "s3:max-keys",
		"s3:object-lock-legal-hold", "s3:object-lock-mode", "s3:object-lock-remaining-retention-days",
		"s3:object-lock-retain-until-date", "s3:prefix", "s3:requestobjecttagkeys", "s3:resourceaccount",
		"s3:signatureage", "s3:signatureversion", "s3:tlsversion", "s3:versionid",
		"s3:x-amz-acl", "s3:x-amz-content-sha256", "s3:x-amz-copy-source", "s3:x-amz-grant-full-control",
		"s3:x-amz-grant-read", "s3:x-amz-grant-read-acp", "s3:x-amz-grant-write", "s3:x-amz-grant-write-acp",
		"s3:x-amz-metadata-directive", "s3:x-amz-object-ownership", "s3:x-amz-storage-class",
		"s3:x-amz-website-redirect-location":
		return key, true
	case "s3:x-amz-server-side-encryption", "s3:x-amz-server-side-encryption-aws-kms-key-id",
		"s3:x-amz-server-side-encryption-customer-algorithm":
		// Rightly never set: a request for encryption is refused.
		return key, true
	}
	return key, isVariable(key)
}

// isVariable admits only keys whose values are short and not the caller's to
// choose, so that no request can blow up a pattern.
func isVariable(key string) bool {
	switch key {
	case "aws:principalaccount", "aws:principaltype", "aws:sourceip", "aws:userid", "aws:username":
		return true
	}
	return false
}

// namesCaller reports whether a key says which account is asking.
func namesCaller(key string) bool {
	switch key {
	case "aws:principalaccount", "aws:principalarn", "aws:userid", "aws:username":
		return true
	}
	return false
}
