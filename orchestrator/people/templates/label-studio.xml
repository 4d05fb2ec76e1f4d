<View>
  <Text name="instructions" value="$instructions"/>
  <View style="display: grid; grid-template-columns: 1fr 1fr; gap: 1em">
    <Video name="left" value="$left_clip"/>
    <Video name="right" value="$right_clip"/>
  </View>
  <Choices name="choice" toName="instructions" choice="single" required="true" showInline="true">
    <Choice value="left"/>
    <Choice value="right"/>
    <Choice value="equal"/>
    <Choice value="cannot tell"/>
  </Choices>
</View>
