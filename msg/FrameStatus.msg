# What became of one frame.

string PROCESSED="processed"
string SKIPPED="skipped"
string REFUSED="refused"

std_msgs/Header header  # the image's own
string outcome
string reason           # why it was refused
